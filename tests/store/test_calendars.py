import subprocess
import sys
from datetime import date

import pytest

from gpu_warden.core.parsing import Unreadable
from gpu_warden.store.settings_file import BUNDLED, SettingsFile, calendars_as_json

EPIPHANY = date(2027, 1, 6)


def read(folder, code):
    (folder / "gpu-warden.toml").write_text(f'holidays = ["{code}"]')
    return SettingsFile.read(folder / "gpu-warden.toml")


@pytest.mark.parametrize(("code", "is_holiday"), [("DE-BY", True), (" de_by", True), ("DE", False), ("US-CA", False)])
def test_a_region_has_its_own_holidays(aws, tmp_path, code, is_holiday):
    assert (EPIPHANY in read(tmp_path, code).settings.holidays.days) is is_holiday


@pytest.mark.parametrize(("code", "words"), [("XX", "not the code of a country"), ("DE-BAY", "did you mean BY")])
def test_an_unknown_code_is_refused(tmp_path, code, words):
    with pytest.raises(Unreadable, match=words):
        read(tmp_path, code)


def test_with_the_bundled_dates_a_sweep_does_not_import_the_library(aws, tmp_path):
    (tmp_path / BUNDLED).write_text(calendars_as_json(read(tmp_path, "DE-BY").calendars))
    script = (
        "import sys; from gpu_warden.handlers import runtime, sweep; "
        "days = runtime.SettingsFile.read('gpu-warden.toml').settings.holidays.days; "
        "print('2027-01-06' in map(str, days), 'holidays' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "True False\n"
