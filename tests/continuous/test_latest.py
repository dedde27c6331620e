import kbackup


def test_every_plan_repeats_the_warnings_about_latest(source, save, caplog):
    backup = save()
    backup._latest_warnings = ("It has shrunk.",)
    plan = kbackup.plan(backup, cluster=source.cluster)
    assert "It has shrunk." in caplog.text
    from_diff = kbackup.diff(backup, source.cluster).plan()
    for result in (plan, plan.narrow(kinds="cm"), plan.apply(dry_run=True), from_diff):
        assert "It has shrunk." in result.warnings
