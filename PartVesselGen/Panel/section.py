"""A part of the panel: the widgets of one .ui file, kept in step with the parameter node."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.runtime.options import PYTHON_ONLY, Option, Options
from PartVesselGen.Panel.host import Host
from PartVesselGen.Panel.last_comparison import UNUSED_CASE
from PartVesselGen.Panel.state import State

UI = Path(__file__).resolve().parents[1] / "Resources" / "UI"
WIDEST_NAME_PX = 200
"""The greatest width of a table's first column, so that a long name does not push the numbers out of view."""
LABEL_WIDTH_PX = 400
"""The width available to a label in a panel of the usual width."""

MAX_INTEGER = 2**31 - 1
"""The most that an integer spin box can hold."""
MAX_DECIMAL = 10_000
"""No decimal spin box goes above this, whatever its option allows."""
UNSET = "", "automatic", "any", "other"
"""The values that a widget shows for an option that is left out."""


@dataclass(frozen=True)
class WidgetKind:
    """The names of the Qt property that holds a widget's value, and of the signal that it has changed."""

    property: str
    signal: str


CHECK = WidgetKind("checked", "toggled")
CHOICE = WidgetKind("currentText", "currentTextChanged")
NODE = WidgetKind("currentNodeID", "currentNodeIDChanged")
NUMBER = WidgetKind("value", "valueChanged")
PATH = WidgetKind("currentPath", "currentPathChanged")
TEXT = WidgetKind("text", "textChanged")


class Section:
    """The base class of sections. A *bound* widget keeps its value in the parameter node, under `<section>.<widget>`.

    An *obstacle* is a sentence that tells the user why a widget is disabled. It is empty if the widget can be used.
    """

    def __init__(self, name: str, host: Host, state: State) -> None:
        self.name = name
        self.host = host
        self.state = state
        self.widget = host.load_ui(str(UI / f"{name}.ui"))
        self._kinds: dict[str, WidgetKind] = {}
        """The kind of each bound widget, by name."""
        self._defaults: dict[str, Any] = {}
        self._options: dict[str, tuple[Option, str]] = {}
        """The option and the name of its widget, by keyword."""
        self._tooltips: dict[str, str] = {}
        """The widgets' own tooltips, which an obstacle replaces for a while."""
        self._disabled: set[str] = set()
        self._table_rows: dict[str, Sequence[Sequence[str]]] = {}
        self._wrapped_tables: set[str] = set()

    def child(self, name: str) -> Any:
        """Return the widget of this name, or None."""
        return self.widget.findChild(self.host.qt.QWidget, name)

    def bind(self, name: str, kind: WidgetKind, choices: Iterable[str] = (), default: Any = None) -> None:
        """Keep a widget's value in the parameter node. Unless `default` is given, the present value is the default."""
        widget = self.child(name)
        for choice in choices:
            widget.addItem(choice)
        if default not in (None, ()):
            widget.setProperty(kind.property, default)
        if kind is NODE:
            # Left to itself, a selector widens the panel to fit the longest name.
            widget.setSizePolicy(self.host.qt.QSizePolicy.Ignored, self.host.qt.QSizePolicy.Fixed)
            widget.setMRMLScene(self.host.scene)
            widget.nodeAboutToBeRemoved.connect(lambda node, *_: _deselect(widget, node))
        self._kinds[name] = kind
        self._defaults[name] = widget.property(kind.property)

        def changed(*_: Any) -> None:
            if not self.state.paused:
                self.choose(name, widget.property(kind.property))

        getattr(widget, kind.signal).connect(changed)

    def bind_options(self, command: type[Options], **widgets: str) -> None:
        """Bind each widget that is named after an option of the command, or that `widgets` names for one.

        `widgets` maps an option's keyword to a widget name, or to "" to skip the option. A widget that is not yet bound
        takes its default, range, choices and tooltip from the option.
        """
        for keyword, option in command.options().items():
            name = widgets.get(keyword, keyword)
            if not name or option.flag == PYTHON_ONLY:
                continue
            widget = self.child(name)
            if widget is None:
                continue
            self._options[keyword] = option, name
            if name in self._kinds:
                continue
            kind = _kind_of(widget)
            if kind is NUMBER:
                _set_range(widget, option)
            widget.setToolTip(option.help)
            default = None if option.default is MISSING else option.default
            self.bind(name, kind, option.choices, default)

    def options(self, command: type[Options]) -> dict[str, Any]:
        """Return the command's keyword arguments from the bound widgets, except those that are disabled or unset."""
        arguments = {}
        for keyword, (option, name) in self._options.items():
            if keyword not in command.options() or name in self._disabled:
                continue
            value = self.value(name)
            if self._kinds[name] is TEXT:
                value = value.strip()
            if not _is_unset(value, option):
                arguments[keyword] = value
        return arguments

    def label_of(self, keyword: str) -> str | None:
        """Return an option's label in quotes, for messages, or None if this section has no label for it."""
        if keyword not in self._options:
            return None
        _, name = self._options[keyword]
        widget = self.child(f"{name}Label") or self.child(name)
        text = widget.property("text") if widget else None
        if not text:
            return None
        return f'"{text.rstrip(":")}"'

    def value(self, name: str) -> Any:
        """Return a bound widget's value from the parameter node. For a node selector, that is the node or None."""
        key = f"{self.name}.{name}"
        if self._kinds[name] is NODE:
            return self.state.node(key)
        return self.state.get(key, self._defaults[name])

    def choose(self, name: str, value: Any) -> None:
        """Set a bound widget's value. A node is given by its ID."""
        key = f"{self.name}.{name}"
        if self._kinds[name] is NODE:
            node = self.host.scene.GetNodeByID(value) if value else None
            if node and node is self.state.node(UNUSED_CASE):
                self.state.set_node(UNUSED_CASE, None)
            self.state.set_node(key, node)
        else:
            self.state.set(key, value)

    def refresh(self) -> None:
        """Update the widgets from the parameter node. Subclasses extend this."""
        for name, kind in self._kinds.items():
            value = self.value(name)
            if kind is NODE:
                value = value.GetID() if value else ""
            if self.child(name).property(kind.property) != value:
                self.child(name).setProperty(kind.property, value)

    def scene_closing(self) -> None:
        """Stop any work that would add to the scene, which is about to close. Subclasses override this."""

    def close(self) -> None:
        self.scene_closing()

    def enable_unless(self, button: str, obstacle: str) -> None:
        """Enable a widget or, if there is an obstacle, disable it and show the obstacle as its tooltip."""
        tip = self._tooltips.setdefault(button, self.child(button).property("toolTip"))
        if obstacle:
            self._disabled.add(button)
        else:
            self._disabled.discard(button)
        self.child(button).setEnabled(not obstacle)
        self.child(button).setToolTip(f"<p>{html.escape(obstacle or tip)}</p>")

    def set_label(self, label: str, text: str) -> None:
        """Set a label's text, and hide the label if that is empty."""
        widget = self.child(label)
        widget.setText(text)
        widget.setVisible(bool(text))
        # Qt's minimum for a wrapped label is about one line, so a short panel would cut it off and overlap the rest.
        widget.setMinimumHeight(0)
        widget.setMinimumHeight(max(widget.heightForWidth(LABEL_WIDTH_PX), 0))

    def fill_table(self, name: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Fill a table. If the rows have not changed, it keeps its selection."""
        if self._table_rows.get(name) == rows:
            return
        self._table_rows[name] = rows
        table = self.child(name)
        table.setRowCount(0)
        table.setColumnCount(len(headings))
        table.setHorizontalHeaderLabels(list(headings))
        table.setRowCount(len(rows))
        for number, row in enumerate(rows):
            for column, text in enumerate(row):
                item = self.host.qt.QTableWidgetItem(text)
                item.setToolTip(f"<p>{html.escape(text)}</p>" if text else "")
                table.setItem(number, column, item)
        if name not in self._wrapped_tables:
            table.resizeColumnsToContents()
            table.setColumnWidth(0, min(table.columnWidth(0), WIDEST_NAME_PX))

    def wrap_table(self, name: str) -> None:
        """Make a table's columns share its width and wrap their text, so that it never scrolls sideways."""
        self._wrapped_tables.add(name)
        table = self.child(name)
        table.setWordWrap(True)
        table.horizontalHeader().setSectionResizeMode(self.host.qt.QHeaderView.Stretch)
        table.verticalHeader().setSectionResizeMode(self.host.qt.QHeaderView.ResizeToContents)

    def selected(self, table: str) -> list[int]:
        """Return the indices of a table's selected rows, in order."""
        return sorted({item.row() for item in self.child(table).selectedItems()})


def _kind_of(widget: Any) -> WidgetKind:
    """Return a widget's kind, from its Qt properties. TEXT is tried last, as check and spin boxes have text too."""
    return next(kind for kind in (PATH, CHOICE, NUMBER, CHECK, TEXT) if widget.property(kind.property) is not None)


def _set_range(spin_box: Any, option: Option) -> None:
    """Give a spin box its option's range, and set it to the lowest value."""
    low, high = option.within or (0, math.inf)
    if option.default is None:
        low = math.ceil(low) - 1  # One step below the range means "unset".
    widget_limit = MAX_INTEGER if option.kind is int else MAX_DECIMAL
    spin_box.setRange(low, min(high, widget_limit))
    spin_box.setValue(low)


def _is_unset(value: Any, option: Option) -> bool:
    """Return whether a widget's value means that its option is left out."""
    if option.within and not isinstance(value, str):
        return bool(value < option.within[0])
    return value in UNSET


def _deselect(selector: Any, node: Any) -> None:
    """Clear a selector whose node is being removed. It would otherwise move to a neighbour, such as another patient."""
    if selector.property("currentNodeID") == node.GetID():
        selector.setCurrentNodeID("")
