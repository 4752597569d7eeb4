"""Runs `oncegate advise`, and pastes what it prints into a proxy's config as a user would."""

import json
import re
from typing import Any

from rig.admin import reload
from rig.process import run
from rig.proxy import BINARY, Proxy, render_ini

# The settings of sections, by the sections' names.
Sections = dict[str, dict[str, str]]

_HEADING = re.compile(r"^\[(.+?)\]", re.MULTILINE)
_SETTING = re.compile(r"^([\w.]+) *= *(.*?)(?: +;.*)?$", re.MULTILINE)


class Advisor:
    """The proxy needs admin.listen."""

    def __init__(self, proxy: Proxy):
        self._proxy = proxy
        self._pasted: dict[str, str] = {}

    @property
    def loaded(self) -> Sections:
        return settings_of("".join(self._pasted.values()))

    def apps(self) -> list[Any]:
        return list(json.loads(self._advise("--json"))["apps"])

    def text(self) -> str:
        return self._advise()

    def follow(self, text: str) -> None:
        """Pastes the config at the end of the text over sections of the same names, and reloads."""
        self._pasted |= _split(text)
        config = render_ini(self._proxy.config) + "".join(self._pasted.values())
        self._proxy.config_path.write_text(config)
        run([BINARY, "--config", self._proxy.config_path, "--check"])
        assert (said := reload(self._proxy, config)) == "the settings are reloaded", said

    def _advise(self, *options: str) -> str:
        return run([BINARY, "advise", "--config", self._proxy.config_path, *options])


def settings_of(text: str) -> Sections:
    return {name: dict(_SETTING.findall(section)) for name, section in _split(text).items()}


def _split(text: str) -> dict[str, str]:
    """Each section's text, from its heading up to the next."""
    headings = list(_HEADING.finditer(text))
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    return {each[1]: text[each.start() : end] for each, end in zip(headings, ends, strict=False)}
