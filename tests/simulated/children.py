"""Work that the library gives to a child process, done at once in the test's own."""

import marshal
import os
from contextlib import suppress

from jobreaper.errors import Failure


class Children:
    def __init__(self, node):
        self._node = node

    def errand(self, work, seconds, keep=()):
        return Background(*self._run(work))

    def detach(self, work, lifetime=0, keep=()):
        self._run(lambda: [work()])

    def _run(self, work):
        """As a child's exit would, this undoes its variables and closes its files."""
        if not self._node.can_fork:
            raise BlockingIOError("Resource temporarily unavailable")
        environment, outer_open, opened = dict(os.environ), os.open, set()

        def noting_open(path, flags, *more, **options):
            descriptor = outer_open(path, flags, *more, **options)
            opened.add(descriptor)
            return descriptor

        os.open, results = noting_open, []
        try:
            for result in work():
                results.append(marshal.loads(marshal.dumps(result)))  # only plain values can return
        except (OSError, Failure) as error:
            return results, f"{type(error).__name__}: {error}"
        finally:
            os.open = outer_open
            for descriptor in opened:
                with suppress(OSError):
                    os.close(descriptor)
            if dict(os.environ) != environment:
                os.environ.clear()
                os.environ.update(environment)
        return results, ""


class Background:
    def __init__(self, results, failure):
        self._results = results
        self._failure = failure

    def results(self, seconds_each, *, finish=False):
        yield from self._results
        if self._failure:
            raise OSError(self._failure)
