import kbackup
from kbackup._scheduling.cron import check_cron
from tests.support import make
from tests.support.kube import Refused

TERMS = (
    "* ? 0 1 6 7 07 12 13 17 23 24 31 32 59 60 1-5 5-1 5-7 1,7 7,1 */7 ?/2 */0 1/7 7/2 1-5/2 */100 "
    "1/2/3 1- -1 abc JUL jul mon-fri sat-sun WED L LW 5L l 15W 1#2 H 1.5"
).split()
SCHEDULES = [
    *(" ".join(["*"] * at + [term] + ["*"] * (4 - at)) for at in range(5) for term in TERMS),
    *(f"@{name}" for name in "yearly annually monthly weekly daily midnight hourly".split()),
    *("@reboot", "@Daily", "@every 1h30m", "@every 1.5h", "@every 1d", "@every soon", "hourly"),
    *("* * * *", "* * * * * *", "0 0 31 2 *", " 0  3 * * 1 ", "0 3 * * 7 ", "TZ=UTC 0 3 * * *"),
]


def test_a_schedule_is_accepted_exactly_if_the_api_server_accepts_it(source, ns):
    def accepts(check, schedule):
        try:
            check(schedule)
        except (kbackup.UsageError, Refused):
            return False
        return True

    def create(schedule):
        spec = {"schedule": schedule, "jobTemplate": {"spec": make.job("j")["spec"]}}
        cron_job = make.any("batch/v1", "CronJob", "c", spec=spec)
        source.request("POST", source.path("CronJob", ns), cron_job, dryRun="All")

    valid = {each for each in SCHEDULES if accepts(create, each)}
    assert {each for each in SCHEDULES if accepts(check_cron, each)} == valid
    assert 50 < len(valid) < len(SCHEDULES) - 50
