class CapPerCell:
    """Allows a cell at most `max` containers: in all, or `of` one guid or one domain."""

    properties_validation = "max=[0-9]{1,9};of=all|guid|domain"

    def do_filter(self, cell_ids, work_id, args):
        most, of = int(args.get("max", 10)), args.get("of", "all")
        new = self.cluster.work[work_id]

        def count(cell):
            if of == "all":
                return len(cell.work)
            return sum(getattr(work, of) == getattr(new, of) for work in cell.work)

        return [cell_id for cell_id in cell_ids if count(self.cluster.cells[cell_id]) < most]
