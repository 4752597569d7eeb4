"""Fetches listening sockets from the rig, and becomes the command that is to inherit them."""

import os
import socket
import sys

FIRST_FD = 3
MOST_FDS = 64


def main(manager_name: str, command: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as manager:
        manager.connect(f"\0{manager_name}")
        _, fds, _, _ = socket.recv_fds(manager, 1, MOST_FDS)
    # They came in rising order, and each moves down.
    for place, fd in enumerate(fds, FIRST_FD):
        os.dup2(fd, place)
        os.close(fd)
    if fds:
        os.environ |= {"LISTEN_PID": str(os.getpid()), "LISTEN_FDS": str(len(fds))}
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
