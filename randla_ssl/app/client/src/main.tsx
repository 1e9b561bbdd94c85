/** The entry point, and the layout of the page. */

import { effect } from "@preact/signals";
import { render } from "preact";
import { Vector3 } from "three";
import { pollStatus } from "./connection";
import { handleKey } from "./keyboard";
import { Disconnection, Notice, ReviewBar, StartupHint } from "./panels/Messages";
import { Legend, ScaleBar, StatusBar } from "./panels/Readouts";
import { SidePanel } from "./panels/SidePanel";
import { ActionBar, HeightCutBar, SectionBar, ToolRail, ViewBar } from "./panels/Toolbars";
import { TopBar } from "./panels/TopBar";
import type { Position } from "./protocol";
import * as store from "./store";
import { Navigation } from "./viewer/navigation";
import { Overlay } from "./viewer/overlay";
import { PointerControls } from "./viewer/pointerControls";
import { Viewer } from "./viewer/viewer";

function Page({ canvases, navigation }: { canvases: HTMLCanvasElement[]; navigation: Navigation }) {
  return (
    <>
      <TopBar />
      <main data-tool={store.review.value ? "navigate" : store.tool.value}>
        <div class="canvases" ref={(element) => element?.replaceChildren(...canvases)} />
        <div class="top-row">{store.review.value ? <ReviewBar /> : <ActionBar />}</div>
        {!store.review.value && <ToolRail />}
        <ViewBar navigation={navigation} />
        <div class="bottom-column">
          <StartupHint />
          <Notice />
          <HeightCutBar />
          <SectionBar navigation={navigation} />
        </div>
        <ScaleBar />
        <Legend />
      </main>
      <SidePanel />
      <StatusBar />
      <Disconnection />
    </>
  );
}

function startPage(): void {
  const pointCanvas = document.createElement("canvas");
  const overlayCanvas = document.createElement("canvas");
  overlayCanvas.ariaLabel = "Point cloud";
  let viewer: Viewer;
  try {
    viewer = new Viewer(pointCanvas);
  } catch (error) {
    render(
      <p class="failure">The labeling page needs WebGL 2, which this browser did not provide. {String(error)}</p>,
      document.body,
    );
    return;
  }
  const navigation = new Navigation(viewer);
  const controls = new PointerControls(overlayCanvas, viewer, new Overlay(overlayCanvas, viewer), navigation);
  addEventListener("keydown", (event) => handleKey(event, navigation, controls));
  addEventListener("beforeunload", (event) => {
    if (store.pendingCommandCount.value) event.preventDefault();
  });
  effect(() => {
    document.title = `${store.project.value?.title ?? "Labeling"} – randla-ssl`;
  });
  // Browser tests and benchmarks aim the pointer, and wait for a finished picture, through this object.
  const labelingPage = {
    projectPoint: (xyz: Position) => viewer.rig.projectPoint(new Vector3(...xyz)),
    getDrawnPointCount: () => store.drawnPointCount.value,
    getRevision: () => store.status.value?.revision,
    isIdle: () => viewer.isIdle && !store.pendingCommandCount.value,
  };
  Object.assign(window, { labelingPage });
  render(<Page canvases={[pointCanvas, overlayCanvas]} navigation={navigation} />, document.body);
  void pollStatus();
}

startPage();
