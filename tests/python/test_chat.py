"""`ratoon chat`, through pipes."""

import re
import signal
import subprocess

import pytest
from reply_fixtures import turns

pytest_plugins = ["decide_fixtures", "reply_fixtures"]


def tokens_read(stderr):
    """For each turn, how many of its prompt's tokens were read, and how many it has."""
    return [(int(read), int(total)) for read, total in re.findall(r"read (\d+) of (\d+)", stderr)]


def test_each_turn_is_the_reply_to_the_whole_conversation(seeded):
    flags = ["--max-tokens", 8]
    first = seeded.reply_to({"messages": turns("One\ntwo")}, *flags)
    second = seeded.reply_to({"messages": turns("One\ntwo", first["text"], "Three")}, *flags)
    typed = "\ufeffOne\\\r\ntwo\r\n\n/help\nThree\n/clear\nOne\\\ntwo\n/quit\nNot read\n"
    run = seeded.run("chat", *flags, input=typed)
    assert run.stdout == "".join(reply["text"] + "\n" for reply in (first, second, first))
    read, total = tokens_read(run.stderr)[1]
    assert read <= total - len(first["prompt_ids"])
    assert run.stderr.count("tokens/s") == 3


def test_a_refused_message_is_left_out(seeded):
    flags = ["--max-tokens", 8, "--max-context", 200]
    run = seeded.run("chat", *flags, input=b"One\n" + b"~ " * 200 + b"\n\xff\nTwo")
    assert re.search("no room for a reply.*/clear.*not valid UTF-8", run.stderr, re.DOTALL)
    assert run.stdout == seeded.run("chat", *flags, input="One\nTwo").stdout


def test_what_would_refuse_every_message_is_refused_at_the_start(seeded):
    assert "no room for a reply" in seeded.refusal("chat", "--system", "~ " * 99, "--max-context", 99)


def test_ctrl_c_stops_the_reply_and_keeps_the_conversation(build, seeded):
    # One token said for ever: only Ctrl-C ends a reply.
    seeded.amend("config.json", max_position_embeddings=1 << 17)
    command = [build / "ratoon", *seeded.command("chat", "--frequency-penalty", "-2")]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as child:
        try:
            assert b"max context" in child.stderr.readline()
            notes = ""
            for _ in range(2):
                child.stdin.write(b"Hello\n")
                assert child.stdout.read(1)
                child.send_signal(signal.SIGINT)
                notes += child.stderr.readline().decode()
                child.stdout.read(1 << 20)
            child.stdin.close()
            assert child.wait(timeout=60) == 0
        finally:
            child.kill()
    assert notes.count("interrupted") == 2
    (_, first), (read, total) = tokens_read(notes)
    assert total > 2 * first
    assert read <= total - first


def test_reasoning_that_was_cut_off_does_not_become_the_answer(tiny):
    def second_prompt(limit):
        run = tiny.run(
            "chat", "--thinking", "--temperature", 0, "--max-tokens", limit, input="Count from 1 to 9.\nHi\n"
        )
        return tokens_read(run.stderr)[1][1]

    assert second_prompt(2) == second_prompt(4)


@pytest.mark.parametrize("thinking", ["--thinking", "--no-thinking"])
def test_a_hybrid_model_remembers_and_reads_only_the_last_exchange(tiny, thinking):
    typed = "Remember: the door code is 4821.\nCount from 1 to 5.\nWhat is the door code?\n"
    run = tiny.run("chat", thinking, "--temperature", 0, input=typed)
    assert run.stdout.endswith("The door code is 4821.\n")
    _, (_, before), (read, total) = tokens_read(run.stderr)
    # The template drops at most four tokens that opened the last reply, and the snapshot is one earlier.
    assert read <= total - before + 5
