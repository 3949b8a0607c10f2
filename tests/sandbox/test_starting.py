import gc
import os
import socket

import pytest

from blackbox.sandbox import strongest_backend


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_garbage_that_holds_a_descriptor_does_not_weaken_the_confinement(project):
    usual, thresholds = strongest_backend(str(project)), gc.get_threshold()
    try:
        # With one of these, a collection falls due while the child is being confined.
        for threshold in range(60, 260, 40):
            gc.collect()
            gc.set_threshold(threshold)
            cycle = [socket.socket()]
            cycle.append(cycle)
            del cycle
            assert strongest_backend(str(project)) == usual
    finally:
        gc.set_threshold(*thresholds)
        gc.collect()
