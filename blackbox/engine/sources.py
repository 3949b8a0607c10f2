"""The names of the sources under which a run's reads are stored, where more than one module needs them."""

# Each clock's name starts with this.
CLOCK = "clock "
# A sleep that ran to its end, and a time-out that ran out.
SLEPT = "slept"
TIMED_OUT = "timed out"
