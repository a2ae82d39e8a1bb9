"""What a line of a finding is about, so that a story can choose lines without reading them."""

from __future__ import annotations

from typing import Literal

#: A "switch" explains all the rest, "context" came with the change, and an "aside" matters only
#: beside the finding's other lines. "own" is whatever else its metric blames.
Kind = Literal["switch", "line", "own", "module", "operator", "context", "aside"]


class Topical(str):
    """A line of text with its topic, as in "module blocks.2"."""

    topic: str


def about(kind: Kind, text: str, subject: str = "") -> str:
    """Lines of one kind and subject say the same thing, each in its own metric."""
    return with_topic(text, f"{kind} {subject}".rstrip())


def with_topic(text: str, topic: str) -> str:
    line = Topical(text)
    line.topic = topic
    return line


def topic_of(text: str) -> str:
    return getattr(text, "topic", "own")
