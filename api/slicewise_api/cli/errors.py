"""Error messages and exit codes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import NoReturn

import click

_EXIT_FAILURE, _EXIT_INVALID_INPUT, _EXIT_DRIFT = 1, 2, 3
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLUMN_ROLES = "weights|columns|without|group_by|histogram_by|text|id|label|metadata|sample|group"
#: The other ways to read a table whose columns are not all coordinates, by the option's name.
_ROLE_HINTS = {
    "table_text": "; for a table of texts, pass --text COLUMN",
    "table_histogram_by": "; if each row is a histogram, pass --histogram-by COLUMN",
}


def sanitize_text(text: object) -> str:
    """Remove control characters, so that text from a file cannot inject terminal escapes."""
    return _CONTROL_CHARACTERS.sub(" ", str(text))


def exit_with_error(*messages: str, exit_code: int = _EXIT_INVALID_INPUT) -> NoReturn:
    for message in messages:
        click.echo(f"slicewise: {sanitize_text(message)}", err=True)
    raise SystemExit(exit_code)


def exit_if_drifted(result: Mapping[str, object]) -> None:
    if result.get("drift_detected"):
        raise SystemExit(_EXIT_DRIFT)


def _translate_message(
    message: str, file_by_field: Mapping[str, str], option_names: set[str]
) -> str:
    """Replace the request fields in a service's message with file names and option flags."""

    def replace_field(match: re.Match[str]) -> str:
        file, role = file_by_field[match["field"]], match["role"]
        if not match["suffix"] and match.start():  # inside a sentence, it may be an ordinary word
            return match[0]
        if match["index"]:
            return f"{file}: {'weight' if role == 'weights' else 'point'} {int(match['index']) + 1}"
        if role in ("sample", "group"):
            return f"{file}: {role}=COLUMN in --sample-sheet"
        if role == "weights":
            return f"{file}: the weight column"
        return f"{file}: --{role.replace('_', '-')}" if role else file

    if file_by_field:
        fields = "|".join(map(re.escape, sorted(file_by_field, key=len, reverse=True)))
        subfields = rf"(\.measure)?(\.points|\.table|\.dataset)*(\.(?P<role>{_COLUMN_ROLES}))?"
        indices = r"(\[(?P<index>\d+)\](\[\d+\])*)?"
        pattern = rf"(?<![\w'.])(?P<field>{fields})(?P<suffix>{subfields}{indices})(?= )"
        message = re.sub(pattern, replace_field, message)
    first_word = re.split(r"[ .\[]", message)[0]
    if first_word in option_names and message[len(first_word)] != ".":
        message = f"--{first_word.replace('_', '-')}{message[len(first_word) :]}"
    if "must list the coordinates, because" in message:
        message += "".join(hint for name, hint in _ROLE_HINTS.items() if name in option_names)
    message = re.sub(r"\?(header|decimal|sheet|orient)=", r"--\1=", message)
    return message.replace("group_by or histogram_by", "--group-by or --histogram-by")


@contextmanager
def report_errors(file_by_field: Mapping[str, str], option_names: set[str]) -> Iterator[None]:
    """Print a client error or a file error in the command line's terms, and exit."""
    from slicewise_client import InputError, SlicewiseError, UnreachableError

    try:
        yield
    except SlicewiseError as error:
        messages = error.errors.values() or [str(error)]
        lines = [_translate_message(message, file_by_field, option_names) for message in messages]
        if error.status == HTTPStatus.UNAUTHORIZED:
            lines = ["the service requires a valid API key; set SLICEWISE_API_KEY"]
        if isinstance(error, UnreachableError) and error.job:
            lines.append(f"the job continues; see `slicewise jobs result {error.job}`")
        is_invalid_input = isinstance(error, InputError) or error.status == HTTPStatus.NOT_FOUND
        exit_code = _EXIT_INVALID_INPUT if is_invalid_input else _EXIT_FAILURE
        exit_with_error(*dict.fromkeys(lines), exit_code=exit_code)
    except BrokenPipeError:
        raise
    except OSError as error:
        exit_with_error(f"{error.filename}: {error.strerror}")
