"""The log's vocabularies, each named by the year in which Diego wrote it."""

from typing import Literal, get_args

Year = Literal["2016", "2024", "2026"]
YEARS: tuple[Year, ...] = get_args(Year)
