"""A client for the server that a test has started."""

import numpy as np

from benchmarks import labeling_client
from tests.app.scenes import ORIGIN


class ApiClient(labeling_client.ApiClient):
    def draw_sphere(self, action, code, center, radius, origin=ORIGIN):
        return super().draw_sphere(action, code, np.add(origin, center), radius)

    def export_files(self):
        self.run_command("export")
        status = self.wait_for_status()
        assert status["export"]["state"] == "current", status["error"]

    def undo_all_edits(self):
        while self.run_command("undo")["undo"]:
            pass
