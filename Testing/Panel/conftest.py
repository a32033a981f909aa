"""A host for the panel: PySide6 with stand-ins for CTK's widgets, around a real MRML scene."""

import os
import sys
from types import SimpleNamespace

import pytest
from PySide6 import QtCore, QtUiTools, QtWidgets

from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Panel.host import Host


class ctkCollapsibleButton(QtWidgets.QGroupBox):
    text = QtCore.Property(str, QtWidgets.QGroupBox.title, QtWidgets.QGroupBox.setTitle)


def load_ui(path):
    loader = QtUiTools.QUiLoader()
    loader.registerCustomWidget(ctkCollapsibleButton)
    return loader.load(path)


@pytest.fixture(scope="session")
def application():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    return QtWidgets.QApplication([])


@pytest.fixture
def host(application):
    qt = SimpleNamespace(QProcess=QtCore.QProcess, QWidget=QtWidgets.QWidget, QFileDialog=QtWidgets.QFileDialog)
    standalone = StandaloneScene()
    yield Host(qt, standalone.scene, load_ui, sys.executable, lambda: True, lambda: None)
