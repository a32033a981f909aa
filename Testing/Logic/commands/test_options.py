"""An option is declared once, and every interface gets it from there."""

import inspect
import json
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from PartVesselGen.Logic import api, cli
from PartVesselGen.Logic.commands import COMMANDS, command_class, command_title
from PartVesselGen.Logic.commands.command import as_function
from PartVesselGen.Logic.commands.compare import Compare
from PartVesselGen.Logic.commands.generate import Simulate
from PartVesselGen.Logic.commands.train import Train
from PartVesselGen.Logic.runtime import option


def parsed(command):
    arguments = cli.parse(command.as_arguments())
    return arguments.pop("command")(**arguments)


def test_a_new_field_is_a_keyword_and_a_flag_with_its_default_range_and_help(cli, monkeypatch):
    @dataclass(frozen=True, eq=False, kw_only=True)
    class Aged(Simulate):
        """Simulate. Returns: the age."""

        age_years: int = option("How old.", 50, within=(18, 99))

        def _execute(self, run):
            return self.age_years

        def to_json(self, result):
            return {"age": result}

    monkeypatch.setattr("PartVesselGen.Logic.commands.generate.Simulate", Aged)
    function = as_function(Aged)
    assert (function(), function(age_years=70)) == (50, 70) and "age_years" in inspect.signature(function).parameters
    assert json.loads(cli("simulate", "--out=x", "--age-years=70", "--json")[1]) == {"age": 70}
    assert cli("simulate", "--out=x", "--age-years=7")[2] == "--age-years is 7. Give a whole number from 18 to 99.\n"
    for text in (function.__doc__, cli("simulate", "--help")[1]):
        assert "How old. From 18 to 99. Default: 50." in " ".join(text.split())


@given(
    text=st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda text: text != "--"),
    root=st.tuples(*[st.floats(-500, 500)] * 3),
    seed=st.none() | st.integers(0, 2**40),
    write_scene=st.booleans(),
)
def test_a_command_survives_its_own_command_line(text, root, seed, write_scene):
    command = Compare(
        text, f"-{text}x", "o", segments=[text, "b,c"], roots_mm=[root], seed=seed, write_scene=write_scene
    )
    assert parsed(command).changed() == command.changed()


def test_a_default_that_is_given_still_counts_as_given():
    assert parsed(Train(["a"], "m", recipe="paper", key_graph_width=64)).passed()["key_graph_width"] == 64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.generate("coronary", cout=3), "no keyword 'cout'. Did you mean `count`?"),
        (lambda: api.extract("a.nii", anatomi="coronary"), "Did you mean `anatomy`?"),
        (lambda: api.read_case("a.nii", segment="LAD"), "Did you mean `segments`?"),
        (lambda: api.train("a", "m", epochs=3), "no keyword 'epochs'"),
    ],
)
def test_a_misspelt_keyword_is_named(call, message):
    with pytest.raises(TypeError, match=re.escape(message)) as raised:
        call()
    assert isinstance(raised.value, api.InputError)


@pytest.mark.parametrize("kind", list(map(command_class, COMMANDS)))
@pytest.mark.parametrize("value", [float("nan"), -1, object()])
def test_a_bad_value_of_any_option_is_refused_by_its_keyword(kind, value):
    needed = {
        name: "a" for name, each in inspect.signature(kind.__init__).parameters.items() if each.default is each.empty
    }
    del needed["self"]
    for name, each in kind.options().items():
        if each.within or each.choices or each.kind is bool or name == "out":
            with pytest.raises(api.InputError, match=f"^`{name}` is "):
                kind(**needed | {name: value})


def test_flags_are_named_on_the_command_line_alone(cli, tmp_path, repository):
    (tmp_path / "a.swc").write_text("1 0 0 0 0 0 -1\n2 0 9 0 0 0 1\n")
    api.simulate(1)[0].save(tmp_path / "b.swc")
    assert api.extract(tmp_path).failed["a"].endswith("set `radius_mm`.")
    _, printed, errors = cli("extract", tmp_path, "--out", tmp_path / "out", "--json")
    for text in (printed, errors, (tmp_path / "out" / "summary.csv").read_text()):
        assert "set --radius." in text and "radius_mm" not in text
    for path in repository.glob("PartVesselGen/Logic/*/**/*.py"):
        assert not re.findall(r'"[^"\n]* --[a-z].*"', path.read_text().replace(" --out FOLDER", "")), path


@pytest.mark.parametrize("place", ["commands.generate.with_lesions", "commands.generate.simulate_case"])
def test_a_fault_of_ours_is_never_reported_as_bad_input(place, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(f"PartVesselGen.Logic.{place}", lambda *_: int("a bug"))
    with pytest.raises((api.InternalError, ValueError)) as raised:
        api.simulate(2)
    assert not isinstance(raised.value, api.InputError)
    status, printed, errors = cli("simulate", "--count=2", "--out", tmp_path, "--json")
    assert status == 70 and "Traceback" in errors and "fault in PartVesselGen" in errors.splitlines()[-1]
    assert json.loads(printed)["fault"]


def test_what_a_progress_callback_raises_comes_back_as_it_is(tmp_path):
    def stop(label, done, total):
        if label == "Converting":
            raise OSError("stop")

    api.simulate(1)[0].save(tmp_path / "a.nrrd", spacing_mm=1)
    with pytest.raises(OSError, match=r"^stop$"):
        api.export(tmp_path / "a.nrrd", tmp_path, "zarr", progress=stop)


def test_the_help_lists_every_command_without_importing_numpy():
    code = "import sys; sys.modules['numpy'] = None; from PartVesselGen.Logic.cli import main; main(['--help'])"
    shown = "".join(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    for name in COMMANDS:
        assert command_class(name).name == name and command_class(name).__doc__.startswith(command_title(name))
        assert "".join(f"{name} {command_title(name)}".split()) in shown
