"""A host for the panel: PySide6 with stand-ins for Slicer's widgets, around a real MRML scene."""

import os
import sys
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

from PySide6 import QtCore, QtUiTools, QtWidgets

from PartVesselGen.Panel.host import Host
from Testing.Panel import stand_ins


def load_ui(path):
    loader = QtUiTools.QUiLoader()
    for widget in stand_ins.ALL:
        loader.registerCustomWidget(widget)
    return loader.load(path)


def start_qt():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    QtWidgets.QApplication.instance() or QtWidgets.QApplication([])


def make_host(scene, window=None):
    """What only the desktop program can do is recorded instead. Without a `window`, the scene has no views."""
    start_qt()
    names = "QApplication", "QHeaderView", "QSizePolicy", "QTableWidgetItem", "QVBoxLayout", "QWidget"
    qt = SimpleNamespace(**{name: getattr(QtWidgets, name) for name in names})
    qt.QProcess, qt.QTimer = QtCore.QProcess, QtCore.QTimer
    return Host(qt, scene, load_ui, sys.executable, Mock(), window.render if window else Mock(), Mock(), Mock())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        QtWidgets.QApplication.processEvents()
        time.sleep(0.01)


def node_ids(scene):
    return {node.GetID() for node in scene.GetNodes()}


def pick(panel, node):
    panel.sections["Patient"].child("vessels").setCurrentNodeID(node.GetID())


def with_script(host, path, script):
    """The host, with a shell script in place of its Python."""
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return replace(host, python=str(path))
