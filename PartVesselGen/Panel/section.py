"""A part of the panel: the widgets of one .ui file, kept in step with the parameter node."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.runtime.options import PYTHON_ONLY, Option, Options
from PartVesselGen.Panel.host import Host
from PartVesselGen.Panel.state import State

UI = Path(__file__).resolve().parents[1] / "Resources" / "UI"
WIDEST_NAME_PX = 200
"""Slicer's panel is narrow, and a long name must not push a table's numbers out of it."""
LABEL_WIDTH_PX = 400
"""What is left for a label in a panel of the usual width."""

# The property that holds a widget's value, and the signal that it changed.
CHECK = "checked", "toggled"
CHOICE = "currentText", "currentTextChanged"
NODE = "currentNodeID", "currentNodeIDChanged"
NUMBER = "value", "valueChanged"
PATH = "currentPath", "currentPathChanged"
TEXT = "text", "textChanged"
UNSET = "", "automatic", "any", "other"
"""What a widget shows for an option that is left out."""


class Section:
    def __init__(self, name: str, host: Host, state: State) -> None:
        self.name, self.host, self.state = name, host, state
        self.widget = host.load_ui(str(UI / f"{name}.ui"))
        self._settings: dict[str, tuple[tuple[str, str], Any]] = {}
        self._options: dict[str, tuple[Option, str]] = {}
        self._tips: dict[str, str] = {}
        self._disabled: set[str] = set()
        self._rows: dict[str, Sequence[Sequence[str]]] = {}

    def child(self, name: str) -> Any:
        return self.widget.findChild(self.host.qt.QWidget, name)

    def bind(self, name: str, kind: tuple[str, str], choices: Iterable[str] = (), default: Any = None) -> None:
        """Keep a widget's value in the parameter node. Without a `default`, its present value is that."""
        widget = self.child(name)
        for choice in choices:
            widget.addItem(choice)
        if default not in (None, ()):
            widget.setProperty(kind[0], default)
        if kind is NODE:
            widget.setMRMLScene(self.host.scene)
            widget.nodeAboutToBeRemoved.connect(lambda node, *_: _deselect(widget, node))
        self._settings[name] = kind, widget.property(kind[0])

        def changed(*_: Any) -> None:
            if not self.state.paused:
                self.choose(name, widget.property(kind[0]))

        getattr(widget, kind[1]).connect(changed)

    def bind_options(self, command: type[Options], **widgets: str) -> None:
        """Bind each widget that is named after an option of the command, or that `widgets` names for one.

        The option gives its default, range, choices and tooltip, unless the widget is bound already.
        """
        for keyword, option in command.options().items():
            name = widgets.get(keyword, keyword)
            if not name or option.flag == PYTHON_ONLY or (widget := self.child(name)) is None:
                continue
            self._options[keyword] = option, name
            if name in self._settings:
                continue
            kind = next(kind for kind in (PATH, CHOICE, NUMBER, CHECK, TEXT) if widget.property(kind[0]) is not None)
            if kind is NUMBER:
                low, high = option.within or (0, math.inf)
                low = math.ceil(low) - 1 if option.default is None else low  # One step below the range means "unset".
                widget.setRange(low, min(high, 2**31 - 1 if option.kind is int else 10_000))
                widget.setValue(low)
            widget.setToolTip(option.help)
            self.bind(name, kind, option.choices, None if option.default is MISSING else option.default)

    def options(self, command: type[Options]) -> dict[str, Any]:
        """The command's keywords from the bound widgets, without those that are disabled or unset."""
        found = {}
        for keyword, (option, name) in self._options.items():
            value = self.value(name).strip() if self._settings[name][0] is TEXT else self.value(name)
            is_unset = value < option.within[0] if option.within and not isinstance(value, str) else value in UNSET
            if keyword in command.options() and name not in self._disabled and not is_unset:
                found[keyword] = value
        return found

    def label_of(self, keyword: str) -> str | None:
        """What the panel calls an option, for messages."""
        name = self._options[keyword][1] if keyword in self._options else ""
        widget = name and (self.child(f"{name}Label") or self.child(name))
        return f'"{text.rstrip(":")}"' if widget and (text := widget.property("text")) else None

    def value(self, name: str) -> Any:
        kind, default = self._settings[name]
        key = f"{self.name}.{name}"
        return self.state.node(key) if kind is NODE else self.state.get(key, default)

    def choose(self, name: str, value: Any) -> None:
        """Set a bound widget's value. A node is given by its ID."""
        if self._settings[name][0] is NODE:
            self.state.set_node(f"{self.name}.{name}", self.host.scene.GetNodeByID(value) if value else None)
        else:
            self.state.set(f"{self.name}.{name}", value)

    def refresh(self) -> None:
        """Show the state. Sections extend this."""
        for name, (kind, _) in self._settings.items():
            value = self.value(name)
            if kind is NODE:
                value = value.GetID() if value else ""
            if self.child(name).property(kind[0]) != value:
                self.child(name).setProperty(kind[0], value)

    def scene_closing(self) -> None:
        """Stop what would add to the scene."""

    def close(self) -> None:
        self.scene_closing()

    def allow(self, button: str, obstacle: str) -> None:
        """Enable a button or, if there is an obstacle, name that in its tooltip."""
        tip = self._tips.setdefault(button, self.child(button).property("toolTip"))
        (self._disabled.add if obstacle else self._disabled.discard)(button)
        self.child(button).setEnabled(not obstacle)
        self.child(button).setToolTip(f"<p>{html.escape(obstacle or tip)}</p>")

    def say(self, label: str, text: str) -> None:
        """Set a label's text, and hide the label if that is empty."""
        widget = self.child(label)
        widget.setText(text)
        widget.setVisible(bool(text))
        # Qt's minimum for a wrapped label is about one line, so a short panel would cut it off and overlap the rest.
        widget.setMinimumHeight(0)
        widget.setMinimumHeight(max(widget.heightForWidth(LABEL_WIDTH_PX), 0))

    def fill(self, name: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Fill a table. If the rows have not changed, it keeps its selection."""
        if self._rows.get(name) == rows:
            return
        self._rows[name], table = rows, self.child(name)
        table.setRowCount(0)
        table.setColumnCount(len(headings))
        table.setHorizontalHeaderLabels(list(headings))
        table.setRowCount(len(rows))
        for number, row in enumerate(rows):
            for column, text in enumerate(row):
                item = self.host.qt.QTableWidgetItem(text)
                item.setToolTip(f"<p>{html.escape(text)}</p>" if text else "")
                table.setItem(number, column, item)
        table.resizeColumnsToContents()
        table.setColumnWidth(0, min(table.columnWidth(0), WIDEST_NAME_PX))

    def selected(self, table: str) -> list[int]:
        return sorted({item.row() for item in self.child(table).selectedItems()})


def _deselect(selector: Any, node: Any) -> None:
    """Left alone, a selector whose node is removed would move on to a neighbour, such as another patient."""
    if selector.property("currentNodeID") == node.GetID():
        selector.setCurrentNodeID("")
