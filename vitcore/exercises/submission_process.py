"""Running a submission in a child process, which is replaced after a timeout or a crash."""

import ast
import linecache
import multiprocessing
import os
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from vitcore.exercises.cases import get_cases
from vitcore.exercises.checker import check_exercise
from vitcore.exercises.pytorch_vit import PYTORCH_EXERCISE
from vitcore.exercises.submission import Statement, Submission


class SubmissionProcess:
    def __init__(self, submission: Submission, timeout_seconds: float) -> None:
        self._statements = list(submission.statements)
        self._step_names = submission.step_names
        self._timeout_seconds = timeout_seconds
        self._process: multiprocessing.process.BaseProcess | None = None
        self._working_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.statement_errors = dict.fromkeys(submission.syntax_errors)  # an ordered set

    def check_step(self, step_name: str) -> str:
        """Return why the step did not pass, or "" if it passed."""
        while self._process is None:
            self._start()
            self._run_statements()
        return self._send_request(step_name)

    def close(self) -> None:
        self._stop()
        self._working_directory.cleanup()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        arguments = child_connection, self._working_directory.name, self._step_names[0]
        self._process = context.Process(target=_serve_requests, args=arguments, daemon=True)
        self._process.start()
        child_connection.close()
        self._connection.recv()  # no timeout: the first start may download the model

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None

    def _run_statements(self) -> None:
        for statement in self._statements:
            if error := self._send_request(statement):
                self.statement_errors[f"{statement.location}: {error}"] = None
            if self._process is None:
                self._statements.remove(statement)
                return

    def _send_request(self, request: Statement | str) -> str:
        try:
            self._connection.send(request)
            if self._connection.poll(self._timeout_seconds):
                return self._connection.recv()
            error = f"It did not finish within {self._timeout_seconds:g} seconds."
        except EOFError, OSError:
            error = "It ended the Python process."
        self._stop()
        return error


def _serve_requests(connection: Connection, working_directory: str, first_step_name: str) -> None:
    if first_step_name != PYTORCH_EXERCISE:
        get_cases(first_step_name)
    os.chdir(working_directory)
    os.environ["MPLBACKEND"] = "agg"  # or plt.show() waits for a window to be closed
    for output_descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), output_descriptor)
    module = sys.modules["submission"] = ModuleType("submission")
    connection.send("")
    while True:
        request = connection.recv()
        try:
            if isinstance(request, Statement):
                _run_statement(request, vars(module))
                error_text = ""
            else:
                error_text = _check_step(request, vars(module))
        except BaseException as error:  # a submission may raise anything, even KeyboardInterrupt
            error_text = f"It raised {error!r}."
        connection.send(error_text)


def _run_statement(statement: Statement, namespace: dict[str, Any]) -> None:
    filename, lines = statement.cell_name, statement.cell_source.splitlines(keepends=True)
    linecache.cache[filename] = (len(lines), None, lines, filename)  # for a diagnosis's lines
    with suppress(NameError):  # it needs the result of a statement that was omitted
        exec(compile(ast.Module([statement.node], []), filename, "exec"), namespace)


def _check_step(step_name: str, namespace: dict[str, Any]) -> str:
    answer_name = "ViT" if step_name == PYTORCH_EXERCISE else step_name
    if answer_name not in namespace:
        return f"{answer_name} is not defined."
    diagnosis = check_exercise(step_name, namespace[answer_name])
    return "" if diagnosis.ok else str(diagnosis)
