"""An export leaves out a memory that has expired and has yet to be erased, but not the numbers that it used."""

from tests.support import refusal

PAST = "2001-01-01T00:00:00Z"


def export_with_an_expired_memory(bench):
    bench.api.add("s", {"id": "kept", "text": "pears"}, {"id": "gone", "text": "apples"})
    bench.api.update("s", {"expires": PAST}, ids=["gone"])
    bench.command("export", "--all", "--out", file := bench.folder / "export.jsonl")
    return file


def test_its_id_goes_on_above_its_revisions_in_a_restored_store(bench):
    there = {"data": str(bench.folder / "there")}
    bench.command("restore", export_with_an_expired_memory(bench), **there)
    api = bench.server(**there)
    api.add("s", {"id": "gone", "text": "plums"})
    assert [memory["revision"] for memory in api.memories("s", ids=["gone"])] == [3]
    stale = api.try_memories("s", "update", ids=["gone"], set={"text": "apples again"}, if_revision=1)
    assert refusal(stale)[:2] == (409, "revision_conflict")


def test_the_store_that_still_holds_it_takes_the_export_without_complaint(bench):
    result = bench.command("restore", export_with_an_expired_memory(bench))
    assert (result["scopes_already_there"], result["erasures_applied"]) == (1, 0)
    assert bench.api.listed("s") == ["kept"]
