"""Laying out a conversation by a model's template. That is a stranger's text, so it runs in Jinja's sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from framework._support.extras import require


def rendered(template: str, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
    """The prompt for the assistant's next turn."""
    jinja = require("jinja2", "A chat template", "Jinja2")
    if not isinstance(messages, list | tuple) or not messages:
        raise TypeError(f"A chat is a string or a list of messages, not {messages!r:.200}.")
    for number, message in enumerate(messages):
        if not (isinstance(message, Mapping) and "role" in message and message.keys() & {"content", "tool_calls"}):
            raise TypeError(
                f"Message {number} is {message!r:.200}. Write each as {{'role': 'user', 'content': 'Hello'}}."
            )
    try:
        return _compiled(template).render({"messages": messages, "add_generation_prompt": True, **variables})
    except (jinja.TemplateError, ArithmeticError, TypeError, RecursionError) as error:
        raise ValueError(f"The model's chat template fails on these messages: {error}") from error


@lru_cache(maxsize=8)
def _compiled(template: str) -> Any:
    """With the options, names and tags that transformers gives to templates."""
    import jinja2.ext
    import jinja2.sandbox

    class Generation(jinja2.ext.Extension):
        """Marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    extensions = [Generation, jinja2.ext.loopcontrols]
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    # Jinja's own filter escapes for HTML.
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    sandbox.globals["raise_exception"] = refuse
    sandbox.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return sandbox.from_string(template)
