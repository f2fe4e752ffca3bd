"""`ratoon chat` and `ratoon decide --interactive`, in a terminal."""

import codecs
import fcntl
import json
import os
import re
import select
import signal
import subprocess
import termios
import time
import unicodedata

import pytest

pytest_plugins = ["decide_fixtures", "reply_fixtures"]

LEFT, RIGHT, HOME, END, DELETE = "\x1b[D", "\x1b[C", "\x1b[H", "\x1b[F", "\x1b[3~"
BACKSPACE, CTRL_C, CTRL_D, CTRL_U = "\x7f", "\x03", "\x04", "\x15"
ROWS, COLUMNS = 6, 20
SHORT = ["--max-tokens", 8]


class Terminal:
    """A program on a pseudo-terminal. Its standard output goes to a file."""

    def __init__(self, command, folder):
        self.master, self.slave = os.openpty()
        os.set_blocking(self.master, False)
        termios.tcsetwinsize(self.slave, (ROWS, COLUMNS))
        self.found = termios.tcgetattr(self.slave)
        self.decoder = codecs.getincrementaldecoder("utf-8")()
        self.shown, self.unsent, self.seen, self.output = "", b"", 0, folder / "stdout"
        with self.output.open("wb") as stdout:
            self.child = subprocess.Popen(
                list(map(str, command)),
                stdin=self.slave,
                stdout=stdout,
                stderr=self.slave,
                cwd=folder,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.shown[-2000:]
            readable, writable, _ = select.select(
                [self.master], [self.master] if self.unsent else [], [], 0.01
            )
            if readable:
                self.shown += self.decoder.decode(os.read(self.master, 1 << 16))
            if writable:
                self.unsent = self.unsent[os.write(self.master, self.unsent) :]

    def type(self, keys):
        self.unsent += keys.encode()
        self.until(lambda: not self.unsent)

    def expect(self, text):
        self.until(lambda: text in self.shown[self.seen :])
        self.seen = self.shown.index(text, self.seen) + len(text)

    def at_prompt(self):
        """Only there is Ctrl-C a key."""
        return termios.tcgetattr(self.slave)[6][termios.VINTR] != CTRL_C.encode()

    def interrupt_prompt(self):
        self.until(self.at_prompt)
        self.type(CTRL_C)
        self.expect("^C")

    def finish(self, keys="", status=0):
        """Returns standard output, once the program has ended and put the terminal back."""
        self.type(keys)
        self.until(lambda: self.child.poll() is not None)
        assert self.child.returncode == status, self.shown[-2000:]
        self.expect("\x1b[?2004l")
        assert termios.tcgetattr(self.slave) == self.found
        return self.output.read_bytes().decode()

    def screen(self):
        """The rows down from the last prompt, and the cursor among them."""
        rows, row, column = [""], 0, 0
        for count, code, character in re.findall(r"\x1b\[([?\d]*)([A-Za-z])|(.)", self.shown, re.DOTALL):
            if code == "A":
                row = max(row - int(count), len(rows) - ROWS, 0)
            elif code == "G" or character == "\r":
                column = int(count or 1) - 1
            elif code == "J":
                rows[row:] = [rows[row][:column]]
            elif character:
                width = 2 if unicodedata.east_asian_width(character) == "W" else 1
                if character == "\n" or column + width > COLUMNS:
                    row, column = row + 1, 0
                    rows += [""] * (row + 1 - len(rows))
                if character != "\n":
                    rows[row] += character
                    column += width
        first = next((i for i, text in enumerate(rows) if text.startswith(">")), 0)
        return rows[first:], (row - first, column)


@pytest.fixture
def start(build, tmp_path):
    started = []

    def start(command):
        started.append(Terminal([build / "ratoon", *command], tmp_path))
        started[-1].expect("\x1b[?2004h")
        return started[-1]

    yield start
    for terminal in started:
        terminal.child.kill()
        terminal.child.wait()
        os.close(terminal.master)
        os.close(terminal.slave)


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def prompt_lengths(notes):
    return re.findall(r"of (\d+) prompt tokens", notes)


def assert_same_chat(terminal, piped):
    assert terminal.finish("/exit\r") == piped.stdout
    assert prompt_lengths(terminal.shown) == prompt_lengths(piped.stderr) != []


@pytest.mark.parametrize(
    ("keys", "lines"),
    [
        pytest.param("Hi\r" + "question " * 600 + "~\r", "Hi\n" + "question " * 600 + "~", id="long"),
        (f"aé語😀{BACKSPACE * 2}{LEFT}b{RIGHT}c{HOME}{DELETE}d{END}e\x1b[A\r", "dbéce"),
        (f"wrong one{LEFT * 3}{CTRL_U}\r\n/help\rtwo\\\rthree\r", "one\ntwo\\\nthree"),
        (pasted("One\rtwo\r\n\tthree") + "!\r", "One\\\ntwo\\\n\tthree!"),
    ],
)
def test_keys_give_the_message(start, seeded, keys, lines):
    terminal = start(seeded.command("chat", *SHORT))
    terminal.type(keys)
    assert_same_chat(terminal, seeded.run("chat", *SHORT, input=lines))


def test_a_line_that_wraps_is_drawn_once(start, seeded):
    terminal = start(seeded.command("chat", *SHORT))
    terminal.type("a" * 16 + "語bc")
    terminal.until(lambda: terminal.screen() == (["> " + "a" * 16, "語bc"], (1, 4)))
    terminal.type(HOME + DELETE)
    terminal.until(lambda: terminal.screen() == (["> " + "a" * 15 + "語", "bc"], (0, 2)))
    terminal.type("x" * 10 * COLUMNS)
    terminal.until(lambda: not any(row.startswith(">") for row in terminal.screen()[0]))
    terminal.type(END + CTRL_U + "z")
    terminal.until(lambda: terminal.screen() == (["> z"], (0, 3)))


def test_ctrl_c_drops_the_message_in_hand(start, seeded):
    terminal = start(seeded.command("chat", *SHORT))
    terminal.type("One\\\rtwo")
    terminal.expect("two")
    terminal.interrupt_prompt()
    terminal.expect("> ")
    assert "To leave" not in terminal.shown
    terminal.interrupt_prompt()
    terminal.expect("To leave")
    terminal.type("/help\rThree\r")
    terminal.expect("/clear")
    assert_same_chat(terminal, seeded.run("chat", *SHORT, input="Three"))


def test_the_conversation_outlives_ctrl_c_while_a_message_is_read(start, seeded):
    seeded.amend("config.json", max_position_embeddings=1 << 18)
    terminal = start(seeded.command("chat", *SHORT))
    # It would take many minutes to read.
    terminal.type("One\r" + pasted("~ " * 100_000 + "END") + "\r")
    terminal.expect("END")
    terminal.until(lambda: not terminal.at_prompt())
    terminal.type(CTRL_C)
    terminal.expect("the message was dropped")
    terminal.type("Two\r")
    assert_same_chat(terminal, seeded.run("chat", *SHORT, input="One\nTwo"))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_terminal_as_it_was(start, seeded, ending):
    terminal = start(seeded.command("chat"))
    terminal.expect("> ")
    terminal.child.send_signal(ending)
    terminal.finish(status=-ending)


def test_a_refusal_leaves_the_terminal_as_it_was(start, seeded):
    start(seeded.command("chat", "--mtp", "missing")).finish(status=2)


def test_decide_takes_a_long_line_and_drops_a_request(start, desk):
    context = "question " * 600 + "~"
    terminal = start(desk.command("--interactive"))
    terminal.type("Abandoned\rhalf")
    terminal.expect("half")
    terminal.interrupt_prompt()
    result = json.loads(terminal.finish(f"/help\r{context}\r/run\r\r\r\r{CTRL_D}"))
    assert result["answers"] == desk.result("--context", context)["answers"]
