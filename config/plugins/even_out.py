from collections import Counter


class EvenOut:
    """Moves instances to cells that hold at least `gap` (2 or more) fewer containers."""

    properties_validation = "gap=[2-9]|[1-9][0-9]{1,3}"

    def __init__(self):
        self.proposed = set()

    def do_balance(self, cell_ids, args):
        # A move may be refused, so propose every instance once before proposing any again.
        move = self.next_move(cell_ids, int(args.get("gap", 2)))
        if move is None and self.proposed:
            self.proposed.clear()
            return self.do_balance(cell_ids, args)
        if move:
            self.proposed.add(move[0])
        return move

    def next_move(self, cell_ids, gap):
        cells = sorted((self.cluster.cells[each] for each in cell_ids), key=lambda c: -len(c.work))
        on_cell = Counter((work.guid, cell.id) for cell in cells for work in cell.work)
        in_zone = Counter((work.guid, cell.zone) for cell in cells for work in cell.work)

        def keeps_spread(guid, source, target):
            fewer_in_zone = in_zone[guid, target.zone] < in_zone[guid, source.zone]
            fewer_on_cell = on_cell[guid, target.id] < on_cell[guid, source.id]
            return fewer_on_cell and (fewer_in_zone or target.zone == source.zone)

        for source in cells:
            emptier = [cell for cell in cells if len(cell.work) + gap <= len(source.work)]
            for work in source.work if emptier else ():
                if work.instance is None or work.state != "RUNNING" or work.id in self.proposed:
                    continue
                if targets := [c.id for c in emptier if keeps_spread(work.guid, source, c)]:
                    return work.id, targets
        return None
