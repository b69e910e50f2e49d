"""Which rows of a table are samples, and what its cells mean."""

import io
import json

import numpy as np
import pytest

import headrace as hr

each = pytest.mark.parametrize
BODY = "100,1.5,0.5\n" * 3


@pytest.fixture
def train(tmp_path, command):
    """The model is the first feature plus twice the second. Gives the loss or the error."""

    def run(text, features=2, status=0, flags=()):
        graph = hr.Graph()
        weights = np.arange(1.0, features + 1).reshape(-1, 1)
        graph.output(graph.input("x", np.float64, ["n", features]) @ graph.constant(weights, "w"))
        graph.save(tmp_path / "m.onnx")
        (tmp_path / "d.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        flags = ["-o", "o.onnx", "--json", "--loss=mse", *flags]
        done = command("train", "m.onnx", "d.csv", *flags, status=status)
        return done.stderr if status else json.loads(done.stdout)["history"][0]["loss"]

    return run


@each(
    ("text", "message"),
    [
        ("label,a,b\n100,NA,NA\n" + BODY, 'line 2, column 2: "NA" is not a number; fill in'),
        ("label,a,b\n100,,\n" + BODY, "line 2, column 2: the cell is empty"),
        ("label,a,b\n,,0.5\n" + BODY, "line 2, column 1: the cell is empty"),
        ("label,a,b\nNaN,?,null\n" + BODY, "line 2, column 1"),
        ("label,a,b\n100,k.A.,fehlt\n" + BODY, "line 2, column 2"),
        ("label,a,b\n100\n" + BODY, "line 2 has 1 value"),
        ("label,a,b\n2020,k.A.,fehlt\n" + BODY, "line 2, column 2"),
        ("7,k.A.,fehlt\n" + BODY, "line 1, column 3"),
        ("a,b,y\n1,489.3,2,3\n", "line 1 has 3 names, but the rows below it have 4"),
        ("100,NA,NA\n" + BODY, "line 1, column 3"),
        ("absent,1,\n" + BODY, "line 1, column 3: the cell is empty"),
        ("absent,1,err\n" + BODY, "line 1, column 3"),
        ("absent,absent,absent\n" + BODY, "line 1, column 3"),
        ("n.d.,tbd,100\n" + BODY, "line 1, column 1"),
        ("2020,x,err\n2021,1,2\n2022,1,2\n", "line 1, column 3"),
        ("a,b,y\n2020,x,err\n" + BODY, "line 2, column 3"),
        ("a,b,y\n5kg,3cm,$100\n" + BODY, "line 2, column 3"),
        ("a,b,y\nabsent,absent,absent\n" + BODY, "line 2, column 3"),
        ("a,b,y\nabsent,,\n" + BODY, "line 2, column 3"),
        ("label,a,b\nabsent,err,tbd\n" + BODY, "if this line gives units, put them in brackets"),
        ("7,x,x\n" + BODY, "line 1, column 3"),
        ("#DIV/0!,#N/A,-\n" + BODY, "line 1, column 3"),
        ("NA,NA,ant\n1,2,ant\n1,2,bee\n1,2,bee\n", "line 1, column 1"),
        (",a,b,y\n0,1,NA,3\n1,1,2,3\n", "line 2, column 3"),
        ("1,2,ant\n1,2,\n1,2,bee\n", "line 2, column 3: the cell is empty"),
        ("a,b,y\n1,2,\n1,2,\n", "line 2, column 3: the cell is empty"),
        ("NA,2,3\nNA,2,3\n", "line 1, column 1"),
        ("a,b,y\n1,$2,3\n1,$3,3\n", 'line 2, column 2: "$2"'),
        ('1,2,ant\n1,2,"bee\n1,2,ant\n', "line 2 opens a quotation mark"),
        ('1,2,ant\n1,2,"bee\n1,2,"ant"\n', "line 2 opens a quotation mark"),
        ('a,"b\r\nin cm",y\r\n1,2,3\r\n\r\n1,x,3\r\n1,2,3', "line 5, column 2"),
        ("a,b,y\r\n1,2,3\r\n1,2,café".encode("cp1252"), "line 3 cannot be read as UTF-8; save it"),
        ("1,2,3\n".encode("utf-16-le"), "in another encoding; save it as UTF-8"),
        ('1,"14,89.3",3\n1,2,3\n', 'line 1, column 2: "14,89.3"'),
        ('1.5,"1,489",3\n', '"1,489" could be decimal or mark thousands'),
        ("1\t1,489\t3\n", '"1,489" could be decimal or mark thousands'),
        ("1,5;1.489;3\n", '"1.489" could be decimal or mark thousands'),
    ],
)
def test_the_error_names_the_cell(train, text, message):
    assert message in train(text, status=1)


@each(
    "top",
    [
        "label,a,b\n",
        "label,Na,2020\n",
        "# label,a,b\n",
        "Prices,,\nYear,2020\n\nlabel,a,b\n",
        "label,a,b\neuros,cm,kg\n",
        "label,a,b\nmg/dl,mg/dl,mg/dl\n",
        "label,a,b\n[knots],[knots],\n",
        "label,a,b\n# checked\n",
        '\ufeff"label","a, ""raw""","b\r\nin cm"\r\n',
        '"Iris" data\nlabel,a ("),b (")\n',
    ],
)
def test_the_header_is_found_and_no_sample_is_lost(train, top):
    assert train(top + "7,1,1\n" + "3,1,1\n" * 3) == pytest.approx(4**2 / 4)


@each("header", ["age,50,y", "a,2020,y", "x,x,y", "1st,2nd,3rd", "# made by me, 2024"])
def test_a_header_with_odd_names(train, header):
    assert train(header + "\n1,1,7\n" + "1,1,3\n" * 3) == pytest.approx(4**2 / 4)


@each("rows", [1000, 2000, 3500])
def test_no_sample_of_a_long_table_is_lost(train, rows):
    text = "age,50,y\n1,1,13\n" + "1,1,3\n" * (rows - 2)
    assert train(text, flags=["--batch-size=4000"]) == pytest.approx(10**2 / (rows - 1))


def test_a_number_among_many_names_is_a_name(train):
    assert train("a,1,c,y\n1,1,1,8\n1,1,1,6\n", features=3) == pytest.approx(2**2 / 2)


@each(
    ("row", "first", "second"),
    [
        ('"1,489.3",2,0', 1489.3, 2),
        ('"-1,234,567","1,489",0', -1234567, 1489),
        ("1.489,3;2.000;0", 1489.3, 2000),
        ("1\u202f489,3;0,125;0", 1489.3, 0.125),
        ("1'489.3;1.250;0", 1489.3, 1.25),
        ("\u22121,5;2;0;;", -1.5, 2),
        ("1,489;2;0", 1.489, 2),
        ('"1,489","2,5",0', 1.489, 2.5),
    ],
)
def test_marks_of_thousands(train, row, first, second):
    assert train(f"{row}\n" * 2) == pytest.approx((first + 2 * second) ** 2, rel=1e-6)


@each("value", [32767, 32768, -32769, 16777217, 0.1])
def test_no_value_is_narrowed_on_its_way_to_the_model(train, value):
    assert train(f"1,1,3\n{value},0,{value}\n1,1,3\n") == 0


def test_the_header_of_numpys_savetxt(train):
    np.savetxt(text := io.StringIO(), [[7, 1, 1]], header="label a b")
    assert train(text.getvalue()) == pytest.approx(16)


def test_columns_that_pandas_has_numbered(train):
    assert train(",0,1,2\n0,1,1,5\n1,1,1,5\n") == pytest.approx(4)
    assert train("0,1,2,3\n1.0,1.0,1.0,8.0\n", features=3) == pytest.approx(4)
    assert train("0,1,2,y\n1,1,1,8\n", features=3) == pytest.approx(4)
    assert "line 1, column 4" in train("0,1,NA,NA\n1,1,1,8\n", features=3, status=1)
    assert "could be a sample" in train("0,1,2,3\n4,5,6,7\n", features=3, status=1)
