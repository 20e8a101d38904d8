"""Decimal marks, dates and zones: settled from a column's own cells, stored, and never guessed."""

import json
from dataclasses import replace
from datetime import date, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_support import cells, load, predict

from kerasmlp.data import sources
from kerasmlp.data.tables.dates import parse_date
from kerasmlp.data.tables.numbers import parse_number
from kerasmlp.errors import UserError
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.runs.definition_file import schema_from, schema_record
from kerasmlp.settings.config import Reading

POINTS = 'size,income,y\n4.84,"51,112",0.5\n7.4,950,2\n1,3,7\n'
COMMAS = "size;income;y\n4,84;51112;0,5\n7,4;950;2\n1;3;7\n"


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return save


def stored(rows):
    return schema_from(json.loads(json.dumps(schema_record(rows.schema))))


def days(*parts):
    return pytest.approx((datetime(*parts) - datetime(1970, 1, 1)).total_seconds() / 86400, abs=1e-9)


def dated(*texts, **settings):
    return load({"when": list(texts), "y": [n % 2 for n in range(len(texts))]}, **settings)


@given(st.integers(-(10**11), 10**11))
def test_spelled_numbers_read_back(cents):
    point = f"{cents / 100:,.2f}"
    comma = point.translate(str.maketrans(",.", ".,"))
    accounts = f"(${point[1:]})" if cents < 0 else f"${point}"
    spellings = [(point, "point"), (accounts, "point"), (comma, "comma"), (comma.replace(".", "\xa0"), "comma")]
    assert {parse_number(*spelling) for spelling in spellings} == {cents / 100}


@given(st.dates(date(1900, 1, 1), date(2099, 1, 1)))
def test_spelled_dates_read_back(day):
    forms = ["%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d.%m.%Y", "%a, %d %b %Y", "%B %d, %Y 12:00 AM", "%Y%m%d"]
    assert {parse_date(day.strftime(form), "mdy") for form in forms} == {datetime(day.year, day.month, day.day)}


@pytest.mark.parametrize(
    ("text", "flag", "setting", "first"),
    [
        ("x;y\n1.234;a\n2.500;b\n", "decimal", "comma", 1234),
        ("x;y\n1,234;a\n2,500;b\n", "decimal", "comma", 1.234),
        ("x;version;y\n45.001;2.1;a\n950;3.0;b\n", "decimal", "comma", 45001),
        ("x\tversion\ty\n45.001\t2.1\ta\n950\t3.0\tb\n", "decimal", "comma", 45001),
        ('x,choices,y\n"45,001","1,2",a\n950,1,b\n', "decimal", "point", 45001),
        ("x;y\n01/02/1970;a\n03/04/1970;b\n", "date_order", "dmy", 31),
    ],
)
def test_ambiguous_cells_need_a_flag_once(save, text, flag, setting, first):
    with pytest.raises(UserError, match=f"line 2: column 'x'.*--{flag}"):
        load(save(text))
    rows = load(save(text), **{flag: setting})
    assert rows.values[0, 0] == predict(save(text), stored(rows))[0][0] == first


@pytest.mark.parametrize(
    ("trained", "new", "row"),
    [
        (POINTS, 'size,income,unused\n3,"45,000","1,2"\n', [3, 45000]),
        (POINTS, "size;income\n3,5;45.000\n", [3.5, 45000]),
        (POINTS, "size;income\n3.5;45.000\n", [3.5, 45]),
        (POINTS, "size;income\n3;45,000\n", None),
        (COMMAS, "size;income\n2.500;2.500\n", [2500, 2500]),
        (COMMAS, "size,income\n2.5,2.500\n", [2.5, 2.5]),
        (COMMAS, "size,income\n2,2.500\n", None),
        ("x;y\n1,5;a\n2,5;b\n", "x\n2.500\n", [2500]),
        ("x;y\n1,5;a\n2,5;b\n", "x\n1,5\n2,25\n3,5\n", [1.5]),
    ],
)
def test_a_new_file_has_the_mark_of_training_unless_it_shows_another(save, trained, new, row):
    schema = stored(load(save(trained)))
    if row is None:
        with pytest.raises(UserError, match="--decimal"):
            predict(save(new), schema)
    else:
        assert predict(save(new), schema)[0] == row


def test_the_mark_of_the_target_is_stored_and_stated(save):
    schema = stored(load(save(COMMAS)))
    assert "Read with a decimal comma: size, income, y." in schema.data_summary
    assert sources.read_labelled(save("size;income;y\n1;2;2.500\n"), schema, Reading()).targets.tolist() == [2500]


def test_columns_stored_without_a_form_read_as_they_did(save):
    columns = (Column("a", "number"), Column("b", "number"), Column("when", "date", "dmy"))
    schema = Schema("table", (3,), "regression", columns=columns)
    read = predict(save("a;b;when\n1.001;2.5;13/03/40\n1;2;1970-01-02 13:00+01:00\n"), schema)
    assert read == [[1.001, 2.5, days(2040, 3, 13)], [1, 2, 1.5]]


def test_a_new_file_has_the_date_order_of_training_unless_it_shows_another():
    schema = stored(dated("13/01/1970", "02/01/1970"))
    assert predict({"when": ["01/02/1970", "1970-01-03"]}, schema) == [[31], [2]]
    assert predict({"when": ["01/02/1970", "01/13/1970"]}, schema) == [[1], [12]]
    with pytest.raises(UserError, match="--date_order"):
        predict({"when": ["13/01/1970", "01/13/1970"]}, schema)


@pytest.mark.parametrize("years", [range(1940, 2000), range(1995, 2020), range(1925, 2006), range(2019, 2028)])
def test_two_digit_years_stay_together(years):
    rows = dated(*(f"13/03/{year % 100:02}" for year in years))
    assert cells(rows) == [[days(year, 3, 13)] for year in years]
    assert predict({"when": f"01/02/{years[0] % 100:02}"}, stored(rows)) == [[days(years[0], 2, 1)]]
    assert "two-digit years mean" in "".join(rows.schema.data_summary)


def test_short_years_are_near_the_whole_years_of_training():
    rows = dated("1930-01-01", "1980-01-01")
    fitted = replace(rows.schema.columns[0], low=rows.values.min(), high=rows.values.max())
    assert predict({"when": "13/03/40"}, replace(rows.schema, columns=(fitted,))) == [[days(1940, 3, 13)]]


def test_times_with_no_offset_are_in_the_zone_of_training():
    new = {"when": ["2024-06-20 10:00:00", "2024-06-20T17:00Z", "20 Jun 2024 10:00 AM -0700"]}
    right = [[days(2024, 6, 20, 17)]] * 3
    summer, winter = "2024-07-08 18:39:54-07:00", "2024-01-08 08:05:03-08:00"
    assert predict(new, stored(dated(summer, summer.replace("18", "19")))) == right
    both = stored(dated(summer, winter))
    with pytest.raises(UserError, match="row 1.*--time_zone"):
        predict(new, both)
    assert predict(new, both, time_zone="America/Los_Angeles") == right
    zoned = pd.to_datetime([summer, winter], utc=True).tz_convert("America/Los_Angeles")
    assert predict(new, stored(load(pd.DataFrame({"when": zoned, "y": [0, 1]})))) == right


def test_an_offset_needs_a_zone_where_training_had_none():
    schema, new = stored(dated("2024-07-08 18:39", "2024-07-09 01:00")), {"when": "2024-06-20 19:00+02:00"}
    with pytest.raises(UserError, match="--time_zone"):
        predict(new, schema)
    assert predict(new, schema, time_zone="-07:00") == [[days(2024, 6, 20, 10)]]
    with pytest.raises(UserError, match="not 'Mars'"):
        predict(new, schema, time_zone="Mars")


def test_months_and_packed_digits_are_dates():
    assert cells(dated("2024-02", "Mar 2024", "20240401.0")) == [[days(2024, month, 1)] for month in (2, 3, 4)]
    assert cells(dated(202402011430, 20240301143005)) == [[days(2024, 2, 1, 14, 30)], [days(2024, 3, 1, 14, 30, 5)]]


def test_times_of_day_are_shares_of_a_day():
    rows = dated("06:00", "6:00:00 PM", "12 am", "24:00", "", "12:00 p.m.")
    assert (rows.schema.columns[0].kind, cells(rows)) == ("time", [[0.25], [0.75], [0], [0], [None], [0.5]])
