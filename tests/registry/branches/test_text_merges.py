import pytest

from tests.entities.merge.markdown import git_merge, texts
from tests.entities.models import Box, copy
from tests.programs import program
from tests.registry.editing import change
from wakeline import ConflictError, ConflictPolicy, EntityRegistry, MemoryStore

BASE = "# Title\n\nFirst.\n\nSecond.\n\nLast.\n"


async def value(registry, box):
    return (await registry.get(box.lineage_id)).value


async def test_merges_give_the_text_that_git_gives_and_undo_gives_back_the_other_side(tmp_path):
    git, registry = program("git"), EntityRegistry(MemoryStore(), [Box])
    clean = undone = 0
    for seed in range(150):
        base, ours, theirs = texts(seed)
        if base in (ours, theirs):
            continue
        box = await registry.register(Box(value=base))
        branch = await registry.branch()
        await change(branch, box, value=theirs)
        our_commit = await change(registry, box, value=ours)
        wanted = git_merge(git, tmp_path, base, ours, theirs)
        assert (await branch.merge()).ok == (wanted is not None), seed
        if wanted is None:
            await branch.merge(on_conflict=ConflictPolicy.OVERWRITE)
            assert await value(registry, box) == git_merge(git, tmp_path, base, ours, theirs, "--theirs"), seed
            continue
        assert await value(registry, box) == wanted, seed
        clean += 1
        await registry.revert(our_commit)
        # An edit that both sides made is undone too, and repeated lines can align in another way. Git does the same.
        if await value(registry, box) == theirs:
            undone += 1
        else:
            assert await value(registry, box) == (git_merge(git, tmp_path, ours, wanted, base) or wanted), seed
    assert clean >= 100 and undone >= 0.98 * clean


async def test_concurrent_edits_to_different_paragraphs_are_both_stored(registry):
    box = await registry.register(Box(value=BASE))
    first, last, rival = copy(box), copy(box), copy(box)
    first.value, last.value = BASE.replace("First", "1st"), BASE.replace("Last", "End")
    rival.value = first.value
    await registry.register(first)
    await registry.register(last)
    assert await value(registry, box) == "# Title\n\n1st.\n\nSecond.\n\nEnd.\n"
    with pytest.raises(ConflictError, match="at line 3"):
        await registry.register(rival)


async def test_an_undo_that_overwrites_keeps_later_edits_to_other_lines(registry):
    box = await registry.register(Box(value=BASE))
    commit = await change(registry, box, value=BASE.replace("First", "Agent's"))
    await change(registry, box, value=BASE.replace("First", "Ana's").replace("Last", "End"))
    assert not (await registry.revert(commit)).ok
    assert (await registry.revert(commit, on_conflict=ConflictPolicy.OVERWRITE)).ok
    assert await value(registry, box) == BASE.replace("Last", "End")
