"""The process that holds a recorder's files, and calls their methods on request.

Even closing a file can block for ever on a dead mount, and every exit and exec closes files. So the
recorder never has a descriptor of its trace. It ends when its input does.
"""

import pickle
import sys
from pathlib import Path

from futextrace.model.errors import TraceError
from futextrace.trace.output import OutputFile


def serve(path: Path, force: bool, owner: tuple[int, int] | None) -> None:
    files: dict[int, OutputFile] = {}
    try:
        _answer_requests(files, path, force, owner)
    finally:  # the recorder may have been killed between two requests
        for file in files.values():
            if not (file.size and file.is_published()):
                file.remove()


def _answer_requests(
    files: dict[int, OutputFile], path: Path, force: bool, owner: tuple[int, int] | None
) -> None:
    while True:
        number, method, arguments, unused = pickle.load(sys.stdin.buffer)
        for each in unused:
            files.pop(each, None)
        answer: object = None
        try:
            if method == "create":
                files[number] = OutputFile(path, force=force, owner=owner)
            elif method == "successor":
                files[arguments[0]] = files[number].successor()
            else:
                answer = getattr(files[number], method)(*arguments)
        except TraceError as error:
            answer = error
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
