"""Diego's rep itself: takes work from an auctioneer, and keeps the BBS informed of it.

Start at `cell.Cell`. Work arrives through `routes` and `requests`, and `allocation` reserves it.
Each change of a container then reaches `events`, which queues an operation of `operations`. That
has a task's or an LRP's processor take the next step. `bulker` repairs whatever was missed.
"""
