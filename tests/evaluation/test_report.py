from html.parser import HTMLParser

from lit_rl.evaluation.report import as_html


def test_names_stay_text_in_the_page():
    name = "<script>alert(1)</script>.mps"
    pair = dict.fromkeys(["estimate", "low", "high", "wins", "losses", "worst"], 1)
    pair |= dict.fromkeys(["policy", "baseline", "group", "worst_case"], name)
    summary = {"verdict": [name], "measure": {"scale": "ratio", "column": "time"}}
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append

    parser.feed(as_html(summary | {"policies": {}, "comparisons": [pair]}))

    assert "script" not in tags and texts.count(name) == 4
