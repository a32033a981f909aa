from PartVesselGen.Logic.cli.reporting import Bars


def test_a_second_cohort_under_the_same_label_gets_a_bar_of_its_own_size(capsys):
    bars = Bars()
    bars("Reading cases", 3, 3)
    bars("Reading cases", 4, 4)
    bars.close()
    assert "4/4" in capsys.readouterr().err
