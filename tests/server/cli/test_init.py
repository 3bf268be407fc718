import os
import subprocess
import sys

from tests.serving import run_command


async def test_the_starter_passes_its_own_test_with_no_key_and_is_never_overwritten(tmp_path):
    code, stdout, stderr = await run_command("init", "new/my app", cwd=tmp_path)
    folder = tmp_path / "new/my app"
    assert (code, stderr) == (0, "") and "cd 'new/my app'\n  python -m unittest" in stdout
    assert sorted(os.listdir(folder)) == [".env.example", ".gitignore", "app.py", "test_app.py"]
    assert ".env" in (folder / ".gitignore").read_text().split()
    (folder / ".env").write_text((folder / ".env.example").read_text())
    tested = subprocess.run([sys.executable, "-m", "unittest"], cwd=folder, capture_output=True, text=True)
    assert tested.returncode == 0 and tested.stderr.startswith(".\n") and "Ran 1 test" in tested.stderr, tested.stderr

    (folder / "app.py").unlink()
    (folder / "test_app.py").write_text("mine")
    code, stdout, stderr = await run_command("init", cwd=folder)
    assert (code, stdout) == (1, "") and "test_app.py exists, so nothing was written" in stderr
    assert (folder / "test_app.py").read_text() == "mine" and not (folder / "app.py").exists()


async def test_in_a_project_it_keeps_the_files_that_are_there(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    code, stdout, _ = await run_command("init", cwd=tmp_path)
    assert code == 0 and "Kept your .gitignore" in stdout and "cd " not in stdout
    assert (tmp_path / ".gitignore").read_text() == "mine" and (tmp_path / "app.py").exists()
