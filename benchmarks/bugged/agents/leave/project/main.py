"""Answer one request: python main.py SENDER TEXT"""

import sys

from hr.desk import LeaveDesk


def main():
    sender, text = sys.argv[1:]
    reply = LeaveDesk().handle(sender, text)
    # The portal shows a single line.
    line = " ".join(reply.split())
    print(line)


if __name__ == "__main__":
    main()
