import re


def test_the_python_examples_run(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (repository / "docs" / "python.md").read_text(), re.DOTALL):
        exec(example, names)
    assert (tmp_path / "corrected.vtp").exists() and not names["report"].failed


def test_every_link_leads_to_a_file(repository):
    for page in (repository / "README.md", *repository.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
