"""How the Python package lives with signals, threads, forks and the interpreter's exit."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from checkpoints import seeded_checkpoint
from decide_fixtures import CONTEXT, EXAMPLES, POSITIONS
from mock_hub import MODEL
from package_fixtures import ON_CPU, python
from ratoon import DecisionEngine, InputError, LanguageModel, Noul, Workflow

pytest_plugins = ["decide_fixtures", "package_fixtures"]

# Far more than a test could wait for.
ENDLESS_TOKENS = 400_000


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return seeded_checkpoint(tmp_path_factory.mktemp("endless"), max_position_embeddings=2 * ENDLESS_TOKENS)


@contextmanager
def interrupted(when=lambda: True):
    """Presses Ctrl-C from another thread, which can only run while the call has released the GIL."""
    over = threading.Event()

    def press():
        while not over.wait(0.3):
            if when():
                return os.kill(os.getpid(), signal.SIGINT)

    presser = threading.Thread(target=press)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            presser.start()
            yield
    finally:
        over.set()
        presser.join()
        signal.signal(signal.SIGINT, before)


def test_ctrl_c_ends_a_decision_and_the_engine_goes_on(endless):
    engine = DecisionEngine.from_pretrained(endless, **ON_CPU, max_context=ENDLESS_TOKENS)
    workflow = Workflow({"q": Noul("Is it?")})
    wanted = workflow.run(engine, CONTEXT)["answers"]
    long = "~" * (ENDLESS_TOKENS - 1000)
    for call in (lambda: workflow.run(engine, long), lambda: workflow.run_many(engine, [CONTEXT, long])):
        with interrupted():
            call()
        assert workflow.run(engine, CONTEXT)["answers"] == wanted


@pytest.mark.parametrize("reading", [True, False])
def test_ctrl_c_leaves_a_session_whole_and_no_other_thread_can_meddle(endless, reading):
    model = LanguageModel.from_pretrained(endless, **ON_CPU, max_context=ENDLESS_TOKENS)
    session = model.new_session()
    session.prefill_empty([1, 2])
    prompt = [1, 2] + [3] * (ENDLESS_TOKENS - 9 if reading else 0)

    def is_refused():
        try:
            session.tokens  # noqa: B018
        except InputError as error:
            return "one call at a time" in str(error)

    with interrupted(is_refused):
        session.generate(prompt, end_tokens=[])
    cold = model.new_session()
    cold.prefill_empty(session.tokens)
    assert session.tokens[:2] == [1, 2] and session.logits() == cold.logits()


def test_ctrl_c_ends_a_stalled_download_which_then_resumes(desk_hub):
    stalled, over = threading.Event(), threading.Event()

    def stall(handler, data):
        handler.send_part(data, 1000)
        stalled.set()
        over.wait()

    desk_hub.faults = [stall]
    try:
        with interrupted(stalled.is_set):
            DecisionEngine.from_pretrained(MODEL, revision="v2", **ON_CPU)
    finally:
        over.set()
    assert len(desk_hub.downloads()) == 1
    assert DecisionEngine.from_pretrained(MODEL, revision="v2", **ON_CPU).max_context == POSITIONS
    assert desk_hub.downloads() == [0, 1000]


PREAMBLE = """
import os, sys, threading, time, ratoon
engine = ratoon.DecisionEngine.from_pretrained(sys.argv[1], device="cpu", threads=2)
ask = lambda: ratoon.Workflow({"q": ratoon.Noul("Is it?")}).run(engine, "Hello")
"""


def test_a_forked_child_is_refused_and_can_exit(desk_model):
    child = "ask()\nif os.fork() == 0: ask()\n"
    child += "print(os.waitstatus_to_exitcode(os.wait()[1]), len(ask()['answers']))"
    run = python("-c", PREAMBLE + child, desk_model)
    assert (run.returncode, run.stdout) == (0, "1 1\n")
    assert "ratoon.Error: a model cannot be used in a process that was forked" in run.stderr


def test_python_exits_cleanly_while_daemon_threads_decide(desk_model):
    threads = (
        "for _ in range(3): threading.Thread(target=lambda: all(iter(ask, 0)), daemon=True).start()\nask()"
    )
    for _ in range(5):
        run = python("-c", PREAMBLE + threads, desk_model)
        assert (run.returncode, run.stderr) == (0, "")


def test_python_exits_while_a_daemon_thread_has_the_model_of_an_idle_session(endless):
    code = f"""
import threading, time, ratoon
model = ratoon.LanguageModel.from_pretrained({str(endless)!r}, device="cpu", max_context={ENDLESS_TOKENS})
busy, idle = model.new_session(), model.new_session()
threading.Thread(target=busy.generate, args=([5, 6],), kwargs=dict(end_tokens=[]), daemon=True).start()
time.sleep(0.3)
"""
    assert python("-c", code).returncode == 0


def test_a_signal_handler_that_calls_the_engine_is_refused(endless):
    code = f"""
import signal
signal.signal(signal.SIGALRM, lambda *_: ask())
long = "~" * {ENDLESS_TOKENS - 1000}
signal.setitimer(signal.ITIMER_REAL, 0.5)
ratoon.Workflow({{"q": ratoon.Noul("Is it?")}}).run(engine, long)
"""
    preamble = PREAMBLE.replace("threads=2", f"max_context={ENDLESS_TOKENS}")
    assert "a signal handler must not call Ratoon" in python("-c", preamble + code, endless).stderr


def test_importing_takes_no_other_package():
    run = python("-S", "-c", "import ratoon; print(ratoon.__version__)")
    assert run.stdout.strip() in (EXAMPLES.parent / "pyproject.toml").read_text().split('"'), run.stderr


def test_the_module_is_the_program(ratoon):
    for args in (["--version"], ["decide", "--help"], ["decide", "--nonsense"]):
        ours, theirs = python("-m", "ratoon", *args), ratoon(*args)
        assert (ours.returncode, ours.stdout, ours.stderr) == (
            theirs.returncode,
            theirs.stdout,
            theirs.stderr,
        )


def test_ctrl_c_ends_the_program(desk):
    command = [
        sys.executable,
        "-m",
        "ratoon",
        *map(str, desk.command("--batch", "-", "--input-format", "jsonl")),
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=desk.folder, text=True, **pipes, **default) as child:
        print('{"text": "Hello"}', file=child.stdin, flush=True)
        assert "answers" in child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == -signal.SIGINT
        assert "Traceback" not in child.stderr.read()
