"""Generated Markdown with two edited copies, and git's merge of them.

`python -m tests.entities.merge.markdown 5000` prints how often that many merges agree with git's.
"""

import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from wakeline.entities.merge.text import merge_text

REPEATED = [["---"], ["```sh", "make test", "```"], ["## Notes"], ["- [ ] to do", "- [ ] to do"]]


def block(chance):
    if chance.random() < 0.25:
        return chance.choice(REPEATED)
    return [f"Sentence {chance.getrandbits(32)}." for _ in range(chance.randint(1, 3))]


def edited(chance, lines):
    lines = list(lines)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(lines) + 1), chance.randrange(len(lines) + 1)
        match chance.randrange(6):
            case 0:
                lines[at : at + 1] = [f"Rewritten {chance.getrandbits(32)}."]
            case 1:
                lines[at:at] = [*block(chance), ""]
            case 2:
                lines[at:at] = ["", *block(chance)]
            case 3:
                del lines[at : at + chance.randint(1, 4)]
            case 4:
                lines[at:at] = lines[other : other + 3]
            case 5:
                moved = lines[at : at + 3]
                del lines[at : at + 3]
                lines[other:other] = moved
    return lines


def texts(seed):
    """Return a base and two edited copies. Some have CRLF, and some lack the final line break."""
    chance = random.Random(seed)
    base = [line for _ in range(chance.randint(8, 25)) for line in (*block(chance), "")][:-1]
    ending = chance.choice(["\n", "\n", "\r\n"])
    last = chance.choice([ending, ending, ""])
    return [ending.join(lines) + last for lines in (base, edited(chance, base), edited(chance, base))]


def git_merge(git, folder, base, ours, theirs, *flags):
    """Return the text that `git merge-file` makes, or None for a conflict."""
    for name, text in {"base": base, "ours": ours, "theirs": theirs}.items():
        (folder / name).write_bytes(text.encode())
    command = [git, "merge-file", "-p", *flags, "ours", "base", "theirs"]
    done = subprocess.run(command, cwd=folder, capture_output=True)
    assert 0 <= done.returncode < 128, done.stderr
    return None if done.returncode else done.stdout.decode()


def measure(count, folder):
    tally = Counter()
    for seed in range(count):
        versions = texts(seed)
        wanted = git_merge("git", folder, *versions)
        merged = merge_text(*versions, ours_win=True, equal_edits_agree=True)
        got = None if merged.conflict_lines else merged.text
        tally["git conflicts" if wanted is None else "git merges", "same" if got == wanted else "differs"] += 1
    return tally


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print(measure(int(sys.argv[1]), Path(temporary)))
