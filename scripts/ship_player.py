"""Make a run's best checkpoint the Gongzhu player that comes with lit_rl: ship_player.py RUN."""

import sys

from lit_rl import checkpoint
from lit_rl.tasks.gongzhu.player import SHIPPED, TASK_CLASS

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    content = checkpoint.read(sys.argv[1], TASK_CLASS)
    content["lit_rl"] |= {"validation": None, "curve": [], "training": {}}
    # The optimiser's state, which only resuming needs, is twice the size of the weights.
    checkpoint.write(
        {key: content[key] for key in ("lit_rl", "state_dict", "global_step")}, SHIPPED
    )
    print(f"{SHIPPED}: {SHIPPED.stat().st_size:,} bytes")
