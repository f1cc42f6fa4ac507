class BinPack:
    """Fills the fullest cell first, so that others stay empty. Give it a weight of 100."""

    properties_validation = "by=memory|disk|containers"

    def do_score(self, cell_ids, work_id, args):
        by = args.get("by", "memory")
        total = by if by == "containers" else f"{by}_mb"
        cells = [self.cluster.cells[cell_id] for cell_id in cell_ids]
        return [(cell.id, getattr(cell, f"free_{total}") / getattr(cell, total)) for cell in cells]
