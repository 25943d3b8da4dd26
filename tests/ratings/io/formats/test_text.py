"""A text table gives the same ratings however it was saved, or a refusal with the cause."""

import pytest

from tastemap import TastemapError

BODY = "1,10,4.5\n1,20,3\n2,10,0.5\n"
CLEAN = "user,item,rating\n" + BODY
ROWS = [("1", "10", 4.5), ("1", "20", 3), ("2", "10", 0.5)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        BODY,
        BODY.rstrip(),
        "Our ratings, March\n\n" + CLEAN,
        "User rating export\n" + BODY,
        "Exported:,2024-01-01\nRows:,3\n" + CLEAN,
        "# user item rating\n" + BODY,
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        BODY.replace(",", ";").replace(".", ","),
        *(
            text.replace(",", mark)
            for text in (CLEAN, BODY)
            for mark in ("\t", "|", "::", " ", "  ")
        ),
        *(
            CLEAN.replace("\n", end)
            for end in ("\r\n", "\r", "\n\n", ",\n", " \n", "\n,,\n", "\n \n")
        ),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        CLEAN + "Total,,8\n",
        CLEAN + "Total,40,8\n",
        CLEAN + CLEAN,
        "```\n" + CLEAN + "```\n",
        '"user", "item", "rating"\n"1", "10", "4,5"\n"1", "20", "3"\n"2", "10", "0,5"\n',
        "STARS,ASIN,reviewerName,reviewerID\n4.5,10,A,1\n3,20,A,1\n.5,10,B,2\n",
        ",User-ID,ISBN,Book-Rating\n0,1,10,4.5\n1,1,20,3\n2,2,10,0.5\n",
        ",customer,cheese,Score (0-5)\n0,1,10,4.5\n1,1,20,3\n2,2,10,0.5\n",
        "V1,V2,V3\n" + BODY,
        CLEAN.replace("rating", "rating\0"),
        "user,item,rating\n1.0,10,4½\n1.0,20,★★★\n2.0,10,0.5 stars\n",
        'user,item,rating,review\n1,10,4.5,"a,\n""b"""\n1,20,3\n2,10,0.5,\n',
        'user\titem\trating\treview\n1\t10\t4.5\t"Great\n1\t20\t3\tok\n2\t10\t0.5\tbad\n',
        "user,10,20\n1,4.5,3\n2,0.5,\n",
        "Ratings\nuser,10,20,Average,Notes\n1,4.5,3,3.75,ok\n2,0.5,n/a,0.5,\nTotal,5,3,,\n",
        "id,10,20\n1,4.5,3\n2,0.5,\n",
        ",10,20,30\n1,4.5,3,\n2,0.5,,\n",
        "movie,1,2\n10,4.5,0.5\n20,3,\n",
    ],
)
def test_every_form_gives_the_same_ratings(read_rows, content):
    assert read_rows(content) == ROWS


def test_the_header_shows_the_separator_whatever_the_cells_hold(read_rows):
    assert read_rows("user\titem\tstars\n0\t;;;\t2\n") == [("0", ";;;", 2)]


def test_ids_are_kept_as_typed(read_rows):
    assert read_rows("NA,0000417,1\n1e5,417,2\n100000,417,3\nnull,417,0\n") == [
        ("100000", "417", 3), ("1e5", "417", 2), ("NA", "0000417", 1), ("null", "417", 0),
    ]  # fmt: skip


@pytest.mark.parametrize("header", ["", "user,item,rating\n", ",user,item,rating\n"])
def test_a_row_number_is_not_the_user(read_rows, header):
    text = "".join(f"{n + 1},{n // 3 + 7},{n % 3 + 20},{n % 5 + 1}\n" for n in range(6))
    assert read_rows(header + text) == [
        (str(n // 3 + 7), str(n % 3 + 20), n % 5 + 1) for n in range(6)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user,item,rating\n", "no ratings"),
        ("user,item,rating,score\na,x,1,2\n", "'rating', 'score'.*--rating-column"),
        ("user,customer,item,rating\na,b,x,1\n", "'user', 'customer'.*--user-column"),
        ("id,movie,rating\n101,5,3\n102,5,4\n", "--user-column"),
        ("user,cheese,points,price\na,4711,3,9\nb,815,4,12\n", "--item-column"),
        ("a,b,c\n1,2,3\n1,3,4\n", "--user-column and --item-column"),
        ("0,1,2\n5,6,3\n", "--header yes"),
        ("7,10,4,5\n7,20,3,0\n", "--rating-column 3"),
        (
            "".join(f"{n},{n * 7 % 5 + 1},{n * 37 % 900}\n" for n in range(9, 99)),
            "--rating-column 3",
        ),
        ("T\n\n" + CLEAN + "\n3,10,good\n", r"ratings.csv, line 8: the rating 'good'"),
        (CLEAN + "3,10,inf\n", "line 5: the rating 'inf'"),
        (CLEAN + "3,Up, Again,4\n", "line 5: 4 cells"),
        ('user,item,rating,text\n1,1,1,"a\n2,2,2,b\n3,3,3,"c"\n', "line 2: a quote"),
        ('user,item,rating,text\n1,1,1,"a\n2,2,2,b\n', "line 2: a quote"),
        ("user;item;rating\na;x;1,250\n", "line 2.*'1,250'.*--decimal"),
        ("user,item,rating\na,x,4/5\nb,x,8/10\n", "line 3.*one scale"),
        ("user,isbn,rating\na,9.78014E+12,4\n", "line 2.*rounded by a spreadsheet"),
        ("user,item,rating\na,x,1\n,y,2\n,z,3\n", "line 3.*no user"),
        ("1:\n706,3,2005-08-13\n708,2,2005-06-17\n2:\n706,1,2005-01-11\n", "headings"),
        ("who,item,rating\n" + "F,x,1\nF,x,5\nM,x,2\nM,x,3\n" * 9, "most rows rate a pair"),
        ("user,item,rating,year,month,day\na,x,5,2024,1,31\n", "split over columns"),
        ("user,item,rating,date\na,x,5,31012024\nb,x,1,01022024\n", "needs separators"),
        ("user,title,year,rating\na,Dune,1984,2\na,Dune,2021,5\n", "the years 1984 and 2021"),
        (b"%PDF-1.4", "a PDF"),
    ],
)
def test_a_doubtful_file_stops_with_the_cause(read_text, content, message):
    with pytest.raises(TastemapError, match=message):
        read_text(content)


def test_options_settle_doubts(read_rows):
    assert read_rows("user,item,rating,score\na,x,1,2\n", rating_column="Score") == [("a", "x", 2)]
    assert read_rows("4,x,a\n", user_column=3, item_column=2, rating_column=1) == [("a", "x", 4)]
    assert read_rows("user;item;rating\na;x;1,250\n", decimal="comma") == [("a", "x", 1.25)]
    assert read_rows("user;item;rating\na;x;1,250\n", decimal="point") == [("a", "x", 1250)]
    assert read_rows("0,1,2\n", header="no") == [("0", "1", 2)]
    assert read_rows("Up,Heat\n4,\n4,2\n", layout="wide") == [
        ("1", "Up", 4), ("2", "Heat", 2), ("2", "Up", 4),
    ]  # fmt: skip
    assert read_rows("a,Człowiek,1\n".encode("cp1250"), encoding="cp1250") == [("a", "Człowiek", 1)]
    with pytest.raises(TastemapError, match=r"Unknown column 'usr'.*'user'"):
        read_rows(CLEAN, user_column="usr")


def test_text_that_is_not_in_the_stated_encoding_is_refused(read_text):
    content = "user,item,rating\na,Amélie,2\n".encode() + b"b,Am\xe9lie,3\n"
    with pytest.raises(TastemapError, match=r"not utf-8 text.*--encoding"):
        read_text(content, encoding="utf-8")


@pytest.mark.parametrize("gap", [0, 600_000])
@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_mixed_encodings_are_refused(read_text, encodings, gap):
    first, second = ("a,Amélie,2\r\n".encode(encoding) for encoding in encodings)
    with pytest.raises(TastemapError, match="--encoding"):
        read_text(b"user,item,rating\r\n" + first + b"b,Up,3\r\n" * gap + second)


def test_utf8_in_a_double_byte_code_page_is_refused(read_text):
    lines = "a,卧虎藏龙,2\nb,霸王别姬,3\n"
    with pytest.raises(TastemapError, match="partly UTF-8"):
        read_text(b"user,item,rating\n" + lines.encode("gb18030") + lines.encode())


@pytest.mark.parametrize(
    ("encoding", "titles"),
    [
        ("cp1250", ["VĚŽ", "Příliš žluťoučký kůň úpěl ďábelské ódy"]),
        ("cp1251", ["Война и мир", "Её Анна Каренина"]),
        ("gb18030", ["卧虎藏龙 霸王别姬 活着 我们的生活", "茅台"]),
    ],
)
def test_code_page_that_resembles_utf8_by_chance_is_read(read_rows, encoding, titles):
    content = "user,item,rating\n" + "".join(f"a,{title},2\n" for title in titles)
    assert {item for _, item, _ in read_rows(content.encode(encoding))} == set(titles)


@pytest.mark.parametrize(
    ("encoding", "title"),
    [
        ("cp1252", "Dead Snow (Død snø) (2009)"),
        ("cp1252", "La belle et la bête"),
        ("cp1252", "Caffè"),
        ("cp1252", "½ pint"),
        ("cp1250", "Człowiek z żelaza"),
        ("cp1250", "Ostře sledované vlaky"),
        ("cp1251", "Сталкер"),
    ],
)
@pytest.mark.parametrize("ascii_count", [0, 100])
def test_code_page_is_detected_from_one_title(read_rows, encoding, title, ascii_count):
    lines = "".join(f"u{index},The Lord of the Rings,3\n" for index in range(ascii_count))
    assert ("a", title, 2) in read_rows(f"user,item,rating\na,{title},2\n{lines}".encode(encoding))


def test_postgres_booleans_are_ratings(read_rows):
    assert read_rows("user_id,item_id,liked\na,x,t\na,y,f\n") == [("a", "x", 1), ("a", "y", 0)]


def test_quoted_notes_of_several_lines_do_not_change_the_separator(read_text):
    note = '"Gift wrap: no\nParcel count: 1\nDelivery slot: 8\nFloor no: 2"'
    lines = "".join(
        f"#{n},c{n % 5},2025-03-01 10:15:00 +0100,Mug {n % 4},{note}\n" for n in range(12)
    )
    ratings = read_text("Order,Customer Email,Created at,Product,Note Attributes\n" + lines).ratings
    assert (ratings.event_count, ratings.shape) == (12, (5, 4))
