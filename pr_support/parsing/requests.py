"""A request or a question, cut down to the description in it: "Where is the dog that jumps?" to "the dog that jumps".

A request is an opening, any number of frames, the description, and perhaps a closing:

    could you please | find | in this video | the first time | we see | a man sitting down | , thanks

Only the opening needs judging, since "select a knife" is also something that a cook does. The patterns are matched
against a sentence's words, with a space after each and without regard to case.
"""

import re
from collections.abc import Iterator

from nltk import Tree

from pr_support.parsing.phrases import NOUNS, Phrase
from pr_support.parsing.words import is_mark


def _word(*choices: str) -> str:
    """A pattern for any one of the choices, with the space that follows it."""
    return f"(?:(?:{'|'.join(choices)}) )"


def _any(*patterns: str) -> str:
    return f"(?:{'|'.join(patterns)})"


# Small classes of words.
DEFINITE = _word("the|this|these|those|all|both|each|every|any|it|him|her|them|everyone|anyone")
# The first word of an object, or of a subject.
OBJECT = _any(DEFINITE, _word("an?|my|his|their|some(?:one|body|thing)?|two|three|four", r"\w+ever"))
SUBJECT = _any(OBJECT, _word("that|s?he|they|we|you|i"))
PERSON = _word("person|people|m[ae]n|wom[ae]n|boys?|girls?|child|children|kids?|guys?|lady|some(?:one|body)")
BE = _word("is|are|was|were|'s|'re")
DO = _word("do|does|did")
AUXILIARY = (
    _any(BE, DO, _word("has|have|had|can|could|will|would|may|might")) + "(?!n't )"
)  # a negation is never dropped
PARTICLE = _word("me|us|out|up|for|to|at|on|in|with|ahead|forward|back|down")
MARK = _word("""[,:"'-]""")
COURTESY = _any(MARK, _word("please|pls|kindly|hi|hey|hello|ok|okay|now|just|so|also|exactly"))

# Words for the video, for a stretch of it, and for the answer.
VIDEO = _word("(?:the |this |my )?(?:given |whole |entire |input )?(?:video clip|video|clip|footage|recording|scene)")
IN_VIDEO = _any(_word("in|from|within|throughout|through|across|of|during|given|based on") + VIDEO)
QUALIFIER = _word("the|an?|all|of|each|every|any|very|first|second|third|last|final|exact|precise|start|and|end")
TIME = _word("(?:moment|time|instant|instance|occasion|timestamp|interval|period)s?|time (?:stamp|span|range|window)s?")
FOOTAGE = _word("(?:video )?(?:video|clip|scene|shot|sequence|appearance|occurrence)s?|footage|frames")
STRETCH = _any(TIME, FOOTAGE, _word("(?:video )?(?:part|point|segment|section|portion|span|bit|frame|second|minute)s?"))
ANSWER = _word("(?:segmentation )?masks?|segmentation|bounding box(?:es)?|box(?= around)|outlines?|location|position")

# Frames.
WH_NOUN = _word("(?:which|what|who)(?:ever)?")
WH_ADVERB = _any(
    _word("when(?: to when)?|whenever|where|whereabouts|why|how long|how often|how many times"),
    _word("what|which") + _any(STRETCH, "way |direction "),
)
WH_ADVERB = _any(_word("for|at|in|during|on|from|around|about|between|since|until") + "?" + WH_ADVERB)
SHOWS = _word("shows?|showing|contains?|containing|features?|featuring|depicts?|depicting")
SEEN = _any(_word("we|you|i") + _word("can|first|get to") + "*" + _word("see|saw|seen|find|spot"), VIDEO + SHOWS)
QUESTION = _any(
    f"{WH_ADVERB}{_any(COURTESY, IN_VIDEO)}*{_any(AUXILIARY, SHOWS)}",  # when does, which part shows
    f"{WH_NOUN}(?:one |colou?r )?{BE}(?={SUBJECT})",  # who is the
    f"{AUXILIARY}(?:there |{SEEN})",  # is there, do you see
    "how many (?!times )",
)
MOMENT = _any(
    f"{QUALIFIER}*{STRETCH}{IN_VIDEO}?{_word('when|where|while|(?:in|at|during) which')}",  # the part where
    f"{QUALIFIER}*{STRETCH}{IN_VIDEO}?(?:that |which )?{SHOWS}",  # the part that shows
    f"{QUALIFIER}+{_any(TIME, FOOTAGE)}{IN_VIDEO}?(?:that )?(?={SUBJECT})",  # the first time he
    f"{QUALIFIER}*(?:{FOOTAGE}|moments? )(?:of |with )",  # a clip of
)
ANSWER_FOR = _any(
    f"{QUALIFIER}*{_any(TIME, ANSWER)}{_word('of|for|around')}",  # the start time of, a mask for
    f"{QUALIFIER}*segmentation (?:masks? )?$",
)
LEAD_IN = _any(f"{VIDEO}for ", f"there {BE}", _word("if|whether|only"))
FRAME = _any(COURTESY, IN_VIDEO, QUESTION, MOMENT, ANSWER_FOR, SEEN, WH_ADVERB, LEAD_IN)

# Verbs of a command, from those that only a viewer obeys to those that someone in the video may obey as well.
VIEWING = _word("segment(?! of)|highlight|detect|identify|locali[sz]e|pinpoint|annotate|point out|zoom in on")
VIEWING_OR_NOUN = _word("track|mask|outline|spot|mark|label|tag|trace|circle|box|ground|display|isolate|blur|indicate")
SEARCHING = _word("find|locate|select|show|(?:look|search)(?:ing)? for|search|pick out|focus on|point (?:at|to)")
HANDLING = _word("choose|pick|retrieve|extract|return|output|follow|keep track of|watch|look at|crop|cut out")
ASKING = _any(VIEWING, VIEWING_OR_NOUN, SEARCHING, HANDLING)
TELLING = _word("determine|tell|say|state|specify|report|name|check|see")  # these take a question
VERB = rf"(?!{SUBJECT}|{WH_ADVERB})(?:{ASKING}|(?:fast )?\w+ )(?:and {ASKING})?(?:(?!{IN_VIDEO}){PARTICLE})*"

# Other openings, and closings.
PREAMBLE = _any(COURTESY, IN_VIDEO, f"{VERB}{VIDEO}(?:and |, )", "try (?:to|and) ")  # watch the video and
INTENT = _word("(?:i|we) (?:want|need|would like|'d like|'m trying|am trying) to|(?:can|could|may) i|let (?:'s|me)")
ADDRESS = _any(  # the verb after one of these is meant for the viewer
    _word("(?:can|could|would|will|do) (?:you|u)(?: be able to| mind)?"),
    _word("(?:i|we) (?:want|need|would like|'d like) you to"),
    _word("help me(?: to)?|is it possible to|(?:your|the) (?:task|job|goal) is to"),
    f"{INTENT}(?={ASKING}|{_word('see|know|view|get|have')})",
)
WISH = _any(
    _word("i (?:want|need|would like|'d like)(?! to)|i (?:am|'m) (?:looking for|searching for|interested in)"),
    rf"(?:i (?:\S+ ){{1,3}}|any idea )(?={WH_ADVERB}|{WH_NOUN}|if |whether )",  # I was wondering where
)
ABOUT_IT = _any(VIEWING, VIEWING_OR_NOUN, "find ", f"where {BE}") + _word("it|him|her|them|s?he|they")
CLOSING = _any(
    MARK,
    f"in {VIDEO}",
    f"(?:and then |and |then |, ){ABOUT_IT}",
    _word("please|for me|thanks|thank you|happens?|occurs?|takes? place"),
)
AFTERTHOUGHT = f"{MARK}(?:please |(?:please |{ADDRESS}|(?=where |find )){ABOUT_IT})"  # the dog, where is it
# "What is the man holding" and "who is the dog chasing" are not about their subjects, as "who is the man waving" is.
ABOUT_AN_OBJECT = (
    _any(
        f"what {BE}(?={SUBJECT})(?!.*(?:thing|object|animal|vehicle|doing)s? )",
        rf"who {BE}(?={SUBJECT})(?!(?:\S+ )*(?:{PERSON}|ones? ))",
    )
    + r"(?:\S+ )+\w+ing "
)

# A pattern of tags, for a noun with its own action: "a dog that jumps", "a dog jumping".
ACTING_NOUN = r"NNS? (?:, )?(?:(?:WDT|WP) (?:RB )?(?:VB|MD)|(?:RB )?VB[GZD])"


def description_in(tree: Tree) -> list[str]:
    """A text's words without what only asks. They are the tree's own leaves if no sentence is a request."""
    sentences = [sentence for sentence in tree if not all(map(is_mark, sentence.leaves()))]
    described = [_described(sentence) for sentence in sentences]
    if described == [_spell(sentence) for sentence in sentences]:
        return tree.leaves()
    # Nothing is left of "Find him." or "Thanks!"
    kept = [text for text in described if _skip(f"{_any(COURTESY, CLOSING, SUBJECT)}*", text)]
    return ". ".join(kept).split() or tree.leaves()


def _described(sentence: Tree) -> str:
    """The description that a sentence asks about, or all its words if it asks nothing."""
    typed = _spell(sentence)
    asked = _after_opening(_skip(f"{PREAMBLE}*", typed), sentence)
    if asked is None:
        return _replace(f"{AFTERTHOUGHT}$", "", typed)
    if re.fullmatch(ABOUT_AN_OBJECT, asked, re.IGNORECASE) and _tags(asked, sentence)[-1] == "VBG":
        asking, be, *subject, verb = asked.split()
        return f"the {'person' if asking.lower() == 'who' else 'object'} that {' '.join(subject)} {be} {verb} "
    rest = _skip(f"{FRAME}*", asked)
    words = _replace(f"{CLOSING}+$", "", rest)
    if "where " in typed.removesuffix(rest).lower():  # "tell me where the dog is"
        words = _replace(f"(?:{BE}|be )?(?:located )?$", "", words)
    return _without_question_word(words, _tags(rest, sentence))


def _after_opening(words: str, sentence: Tree) -> str | None:
    """The frames and the description, or None if the words do not open a request."""
    label = Phrase.of(sentence).label
    if _starts(ADDRESS, words):
        return _skip(f"(?:{ADDRESS}|{COURTESY}|help |try to )+(?:{VERB})?", words)
    if _starts(WISH, words):
        return _skip(WISH, words)
    if _starts(_any(QUESTION, MOMENT, SEEN, "which |what |who "), words):
        return words
    if _starts(WH_ADVERB, words) and label in ("SBAR", "SBARQ"):  # "when he sits down", with no main clause
        return words
    if _starts(AUXILIARY + SUBJECT, words) and label == "SQ":  # "does he sit down", and not "does the dishes"
        return _skip(AUXILIARY, words)
    rest = _skip(VERB, words)
    return rest if rest != words and _is_for_the_viewer(words, rest, sentence) else None


def _is_for_the_viewer(words: str, rest: str, sentence: Tree) -> bool:
    """Whether `words`, whose first verb `rest` follows, are a command to the viewer and not an action in the video."""
    if _starts(VIEWING, words):
        return True
    if _starts(VIEWING_OR_NOUN, words):  # "circle the dog", and not "circle that rises"
        return _starts(rf"\w+ (?:and {ASKING})?(?:out |down )?{_any(OBJECT, IN_VIDEO, WH_ADVERB)}", words)
    verb, phrase = words.removesuffix(rest).lower(), Phrase.of(sentence)
    if not _starts(ASKING, words) and "VB" not in _tags(words, sentence)[: verb.count(" ")]:
        return False

    # Any verb will do with "me", with "in the video", or with a moment for its object.
    if _starts(r"\w+ (?:me|us) ", words) or re.search(rf"\bin {VIDEO}", phrase.text + " "):
        return True
    if _starts(_any(MOMENT, ANSWER_FOR, f"{VIDEO}for "), rest):
        return True
    if _starts(_any(WH_ADVERB, WH_NOUN, "whether "), rest):  # "figure out when", and not "flip when brown"
        return _starts(_any(ASKING, TELLING), words) or verb.endswith((" to ", " out "))

    # What is fetched is then used: "find the knife and cut the leek".
    if any(not re.match(ASKING, verb + " ") for verb in list(_commands(phrase))[1:]):
        return False
    # Any knife will do for a cook, while a viewer is told which thing is meant. People, and things that act, are not
    # fetched.
    tags = _tags(rest, sentence)
    head = next((word for word, tag in zip(rest.split(), tags) if tag in NOUNS), "")
    is_alive = _starts(PERSON, head + " ") or bool(re.search(ACTING_NOUN, " ".join(tags)))
    if _starts(_word("select|pick out|looking for|searching for"), words):
        return is_alive or _starts(_any(DEFINITE, IN_VIDEO), rest) or "please" in phrase.text
    return _starts(SEARCHING, words) or (is_alive and _starts(HANDLING, words))


def _commands(phrase: Phrase) -> Iterator[str]:
    """The sentence's own imperative verbs, and none from inside an object."""
    if verb := phrase.child("VB"):
        yield verb.text
    elif phrase.label in ("S", "VP"):
        for child in phrase.children:
            yield from _commands(child)


def _without_question_word(words: str, tags: list[str]) -> str:
    """Turns "which goat jumped" into "the goat jumped", and "who jumped" into "the person jumped"."""
    if not _starts(rf"{WH_NOUN}\S", words):
        return words
    if _starts("who(?:ever)? ", words):
        stand_in = "the person "
    elif _starts(r"\w+ (?:of|among) ", words):
        stand_in = "one "
    else:
        stand_in = "the object " if tags[1] in ("VBZ", "VBD", "VBP", "MD") else "the "
    words = _replace(WH_NOUN, stand_in, words)
    words = _replace(r"\( e?s \) ", "", words)  # "goat(s)"
    words = _replace(IN_VIDEO, "", words)
    return _replace(f"{DO}(?={SUBJECT})", "that ", words)  # "which ball does the boy kick"


def _spell(sentence: Tree) -> str:
    return " ".join(sentence.leaves()) + " "


def _tags(last_words: str, sentence: Tree) -> list[str]:
    tags = [tag for _, tag in sentence.pos()]
    return tags[len(tags) - last_words.count(" ") :]


def _starts(pattern: str, words: str) -> bool:
    return bool(re.match(pattern, words, re.IGNORECASE))


def _skip(pattern: str, words: str) -> str:
    return _replace(f"^{pattern}", "", words)


def _replace(pattern: str, new: str, words: str) -> str:
    """The words with `new` in place of the pattern's first match that begins with a word."""
    return re.sub(rf"(?<!\S){pattern}", new, words, count=1, flags=re.IGNORECASE)
