"""Bills and staff lists as spreadsheets and accounting programs save them."""

from decimal import Decimal

import pytest

from meterbook.books.owners.directory import Change
from meterbook.core.errors import BadInput
from meterbook.ingest.sources.bills.files import read_bill
from meterbook.ops.importing.directory_file import read_directory_file


@pytest.mark.parametrize("credit", ["(12.50)", "($12.50)", "$(12.50)", "12.50-", "\u221212.50"])
def test_a_bills_credit_is_negative_however_it_is_written(tmp_path, credit):
    (path := tmp_path / "b.csv").write_text(f"day,model,amount\n2026-03-01,m,{credit}\n", "utf-8")

    charges = read_bill(path, "acme", None, None).charges

    assert [charge.amount for charge in charges.values()] == [Decimal("-12.5")]


def test_a_staff_lists_other_columns_are_passed_over_but_a_slip_is_refused(tmp_path):
    path, notes = tmp_path / "staff.csv", []
    path.write_text("ID;Office;Team\nana;Rome;Big\u00a0Lab\n", "utf-8")

    assert read_directory_file(path, notes.append) == [Change("account", "ana", team="Big Lab")]
    assert notes == ["Columns not used: 'office'"]
    for content, cause in (("id,teem\nana,a\n", "'teem'"), ("id,team\n1.2E+15,a\n", "rounded")):
        path.write_text(content)
        with pytest.raises(BadInput, match=cause):
            read_directory_file(path)
