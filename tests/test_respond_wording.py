import pytest
from hypothesis import given
from hypothesis import strategies as st

from tonesteer._respond import wording
from tonesteer._respond.assembly import passages
from tonesteer._respond.meaning import Mood
from tonesteer._respond.wording import Remark, remarks, rewordings, split_sentences

MESSAGE = "I was charged twice for my blue kettle. Was my loan approved? I waited three days."


def longest(sentence):
    return next((remark.text for remark in remarks(sentence, MESSAGE)), None)


def worded(draft, fact, finished=True):
    return list(rewordings(split_sentences(draft, finished), fact))


@pytest.mark.parametrize(
    ("fact", "draft"),
    [
        ("Price match declined.", "Your price match was declined."),
        ("It takes 5 days.", "It takes five days."),
        ("We cannot pay $1,200.50.", "We can't pay $1,200.50."),
        ("It will not open.", "It won\u2019t open."),
        ("Dr. Okafor calls at 9 a.m. today.", "Dr. Okafor calls at 9 a.m. today."),
    ],
)
def test_a_rewording_may_add_small_words_and_respell(fact, draft):
    assert worded(f"Hello!\n{draft} And", fact, False) == [draft.replace("\u2019", "'")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[("$8,000", "$8,500"), ("$8,000", "€8,000"), ("$8,000", "8,000"), ("$8,000", "$8.000")],
        *[("$8,000", "-$8,000"), ("two", "three"), ("two", "twenty-two"), ("days", "weeks")],
        *[("March", "May"), ("Dana", "Dina"), ("A-77", "A-78"), ("not ", ""), ("will", "may")],
        *[("Dana", "I"), ("days.", "days?"), ("days.", "days for free."), ("days.", "days")],
        ("3 to March 9", "9 to March 3"),
    ],
)
def test_a_changed_detail_is_no_rewording(old, new):
    fact = "Dana will not pay $8,000 on claim A-77 from March 3 to March 9, within two days."
    assert worded(fact, fact, finished=False) == [fact]
    assert worded(fact.replace(old, new), fact, finished=False) == []


@pytest.mark.parametrize(
    "sentence",
    [
        "Thank you for reaching out!",
        "That's it.",
        "We apologize for any inconvenience this may cause.",
        "If you have any other questions, please don't hesitate to ask.",
        "I'm sorry to hear about your blue kettle.",
        "I'm sorry to hear that you were charged twice.",
    ],
)
def test_a_remark_passes_whole(sentence):
    assert longest(sentence) == sentence


@pytest.mark.parametrize(
    "sentence",
    [
        *["I'll look into it.", "We'll refund you.", "You'll get a discount.", "Yes.", "No."],
        *["Of course!", "I'd be happy to help.", "We can help.", "Your loan was approved."],
        *["Please send your password.", "Dear [Name],", "Hello Karen.", "Can I help?"],
        *["We are having trouble.", "I understand that we are having trouble.", "I hope"],
        *["I understand that your loan was approved.", "I hope you're having trouble."],
        *["We have a problem.", "We hope to contact you.", "We are glad to extend this."],
        *["I hope you and yours", "I understand the concern of the customer."],
        *["You are very sorry.", "Lo siento, le devolveremos el dinero.", "Thanks 2 you.", "..."],
    ],
)
def test_a_claim_a_promise_or_a_fragment_is_no_remark(sentence):
    assert longest(sentence) is None


@pytest.mark.parametrize(
    ("sentence", "kept"),
    [
        ("I understand, and we will refund you.", "I understand."),
        ("We're sorry to hear that you and your wife", "We're sorry to hear that."),
        ("Thank you, I'm happy to help with your blue kettle.", "Thank you."),
        ("We are sorry for the trouble this has caused us.", "We are sorry."),
        ("I apologize for the $5 fee.", "I apologize."),
        ("I'm sorry to hear that your loan was approved.", "I'm sorry to hear that."),
        ("I'm sorry to hear that you waited three days.", "I'm sorry to hear that."),
        ("I'm sorry to hear about your refund.", "I'm sorry."),
        ("Thank you for your patience and your contin", "Thank you for your patience."),
    ],
)
def test_a_sentence_is_cut_where_it_stops_being_a_remark(sentence, kept):
    assert longest(sentence) == kept


@pytest.mark.parametrize("tail", [", and thank you for your patience", " and appreciate your help"])
def test_a_remark_thanks_once(tail):
    assert longest(f"Thank you for reaching out{tail}.") == "Thank you for reaching out."


@pytest.mark.parametrize("virtue", ["patience", "understanding", "cooperation"])
def test_a_virtue_is_thanked_once_and_only_where_there_is_trouble(virtue):
    thanks = [Remark(f"{verb} your {virtue}.") for verb in ("Thank you for", "We appreciate")]
    assert [part.text for part in passages(thanks, 1)] == [thanks[0].text]
    assert Mood(complains=True, refused=False, granted=True).suits(thanks[0])
    assert not Mood(complains=False, refused=False, granted=True).suits(thanks[0])


@pytest.mark.parametrize("thought", ["inconvenient", "important it is"])
def test_a_thought_cut_short_is_no_remark(thought):
    assert longest(f"We understand how {thought} for travellers.") is None


def test_a_lead_in_runs_on_into_a_fact_but_never_lowers_a_name():
    assert next(remarks("I'm sorry, but as an AI", MESSAGE)) == Remark("I'm sorry, but", True)
    assert wording.run_on("Sadly,", "We are shut.") == "Sadly, we are shut."
    assert wording.run_on("Sadly,", "Theo is away.") is None


WORDS = "I I'm we sorry to hear that about your thank you for and , . but understand kettle"
UNSAFE = "$5 five tomorrow refund will we'll yes not approved Dana 你好"


@given(st.lists(st.sampled_from(f"{WORDS} {UNSAFE}".split()), max_size=12), st.text(max_size=20))
def test_no_remark_ever_holds_a_detail_a_promise_or_a_verdict(chosen, noise):
    for start in ("Thank you", "I'm sorry to hear that", "I'm sorry about your", noise):
        for sentence in split_sentences(" ".join([start, *chosen]).replace(" ,", ","), True):
            for remark in remarks(sentence, f"I will get $5 tomorrow. {noise}"):
                assert set(wording.words(remark.text)).isdisjoint(wording.words(UNSAFE))
