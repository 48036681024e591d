"""A program behind a pseudo-terminal, to stand for a board and its cable."""

import os
import pty
import select
import struct
import subprocess
import threading
import tty
from contextlib import contextmanager

from liteemg.hil.protocol import decode_frame

BOOT_TEXT = b"ESP-ROM:esp32s3-20210327\r\n\x00\xff\x00rst:0x1 (POWERON)\r\n"


class Board:
    """Passes each frame, either way, through `tamper(board, frame)`."""

    def __init__(self, firmware, tamper):
        self.command, self.tamper = firmware if isinstance(firmware, list) else [firmware], tamper
        self.cable, self.terminal = pty.openpty()
        tty.setraw(self.terminal)
        self.frames, self.process, self.attached = 0, None, True

    def reset(self, last_words=b""):
        self.halt()
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, bufsize=0)
        os.write(self.cable, last_words)

    def halt(self):
        if self.process:
            self.process.kill()
            self.process.communicate()

    def relay(self):
        partial = {True: b"", False: b""}
        while self.attached:
            output = self.process.stdout.fileno()
            for source in select.select([self.cable, output], [], [], 0.02)[0][:1]:
                inwards = source == self.cable
                *frames, partial[inwards] = (partial[inwards] + os.read(source, 65536)).split(b"\0")
                for frame in filter(None, frames):
                    self.frames += 1
                    frame = self.tamper(self, b"\0" + frame + b"\0")
                    os.write(self.process.stdin.fileno() if inwards else self.cable, frame)
        self.halt()
        os.close(self.cable)


@contextmanager
def attached(firmware, tamper=lambda board, frame: frame):
    board = Board(firmware, tamper)
    board.reset()
    thread = threading.Thread(target=board.relay)
    thread.start()
    try:
        yield os.ttyname(board.terminal)
    finally:
        board.attached = False
        thread.join()
        os.close(board.terminal)


def command_of(frame):
    return struct.unpack_from("<2I", decode_frame(frame.strip(b"\0")))[1]
