"""A list that sees what is appended to it in a confined re-run too, whose memory and files are its own.

A terminal is the one thing that such a process still shares with its parent, so the items travel through one.
"""

import _thread
import base64
import functools
import os
import pickle
import tty
import weakref

_witnesses = weakref.WeakValueDictionary()


class _Terminal:
    def __init__(self):
        self.process, (self.arrived, self.announce) = os.getpid(), os.pipe()
        reader, self.writer = os.openpty()
        tty.setraw(self.writer)
        # It is no `threading.Thread`, which a re-run would take for one of the agent's workers.
        _thread.start_new_thread(self.read, (reader,))

    def read(self, reader):
        with open(reader, "rb") as lines:
            for line in lines:
                name, item = pickle.loads(base64.b64decode(line))
                if name is None:
                    os.write(self.announce, b".")
                elif (witness := _witnesses.get(name)) is not None:
                    witness.items.append(item)

    def send(self, name, item):
        os.write(self.writer, base64.b64encode(pickle.dumps((name, item))) + b"\n")

    def catch_up(self):
        if self.process == os.getpid():
            self.send(None, None)
            os.read(self.arrived, 1)


_terminal = functools.cache(_Terminal)


class Witness:
    def __init__(self):
        self.items, self.name = [], os.urandom(8)
        _witnesses[self.name] = self
        _terminal()

    def append(self, item):
        if _terminal().process == os.getpid():
            self.seen().append(item)
        else:
            _terminal().send(self.name, item)

    def seen(self):
        _terminal().catch_up()
        return self.items

    def clear(self):
        self.seen().clear()

    def __eq__(self, other):
        return self.seen() == other

    def __len__(self):
        return len(self.seen())

    def __getitem__(self, index):
        return self.seen()[index]

    def __repr__(self):
        return repr(self.seen())
