/** The side panel, with its tabs for the display and the quality. */

import { useSignal } from "@preact/signals";
import { FileText, ListChecks, Save, Sparkles } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { runCommand } from "../connection";
import { listEntries } from "../controls";
import { formatCompactCount } from "../format";
import type { Proportion } from "../protocol";
import * as store from "../store";
import { ClassList } from "./ClassList";
import { HeightCutSlider } from "./Toolbars";
import { Checkbox, createAssignment, createSetter, Slider, Swatch } from "./widgets";

const TABS = { Classes: ClassList, Display: DisplaySettings, Quality };

export function SidePanel() {
  const activeTab = useSignal<keyof typeof TABS>("Classes");
  const isReviewing = store.review.value !== null;
  // A review is answered in the list of classes.
  useEffect(() => {
    if (isReviewing) activeTab.value = "Classes";
  }, [isReviewing]);
  const Content = TABS[activeTab.value];
  return (
    <aside>
      <div role="tablist">
        {listEntries(TABS).map(([name]) => (
          <button
            key={name}
            type="button"
            role="tab"
            aria-selected={name === activeTab.value}
            onClick={createAssignment(activeTab, name)}
          >
            {name}
          </button>
        ))}
      </div>
      <div role="tabpanel">
        <Content />
      </div>
    </aside>
  );
}

function DisplaySettings() {
  return (
    <section class="settings">
      <Slider
        label="Point size"
        value={store.pointScale.value}
        range={[1 / 3, 3]}
        text={`${store.pointScale.value.toFixed(1)}×`}
        isLogarithmic
        onChange={createSetter(store.pointScale)}
      />
      <Slider
        label="Eye-dome lighting"
        value={store.shadingStrength.value}
        range={[0, 2.5]}
        text={store.shadingStrength.value ? store.shadingStrength.value.toFixed(1) : "off"}
        onChange={createSetter(store.shadingStrength)}
      />
      <Slider
        label="Point budget"
        value={store.pointBudget.value}
        range={[1000, 20_000_000]}
        text={formatCompactCount(store.pointBudget.value)}
        isLogarithmic
        onChange={(value) => createSetter(store.pointBudget)(Number(value.toPrecision(2)))}
      />
      <HeightCutSlider />
      <Checkbox isChecked={store.showsMarkers.value} onChange={createSetter(store.showsMarkers)}>
        Show markers
      </Checkbox>
      <p class="note">The budget limits only what is drawn. Every tool edits all points, drawn or not.</p>
    </section>
  );
}

function Quality() {
  const status = store.status.value;
  const isDisabled = !status?.model || status.review !== null;
  return (
    <>
      <section>
        <button
          type="button"
          disabled={isDisabled}
          onClick={() => runCommand({ type: "begin_review", kind: "suggestions" })}
        >
          <Sparkles size={15} aria-hidden="true" /> Suggest points
        </button>
        <p class="note">Visits the points that the model would learn the most from. Your answers teach everywhere.</p>
        <button type="button" disabled={isDisabled} onClick={() => runCommand({ type: "begin_review", kind: "check" })}>
          <ListChecks size={15} aria-hidden="true" /> Check a sample
        </button>
        <p class="note">
          Visits random points of each class. Your answers teach nothing, and give the estimates below.
        </p>
      </section>
      <section>
        <table aria-label="Estimates">
          <thead>
            <tr>
              <th>Class</th>
              <th title="The model's mean probability for its points. It is an opinion, not a measurement.">Conf.</th>
              <th title="The 95% interval of the fraction of the class's points that are right">Right</th>
              <th title="The 95% interval of the fraction of the true points that the class has">Found</th>
            </tr>
          </thead>
          <tbody>
            {store.classes.value
              .filter((info) => info.point_count || info.recall)
              .map(({ code, name, color, confidence, precision, recall }) => (
                <tr key={code}>
                  <th title={name}>
                    <Swatch color={color} /> {name}
                  </th>
                  <td class="note">{confidence === null ? "–" : `${Math.round(confidence)}%`}</td>
                  <Interval proportion={precision} />
                  <Interval proportion={recall} />
                </tr>
              ))}
          </tbody>
        </table>
        <p class="note">
          Confidence is the model's own opinion. Only a check measures; more checks narrow its intervals.
        </p>
        <a href="report" target="_blank" rel="noopener">
          <FileText size={15} aria-hidden="true" /> Open the report
        </a>
      </section>
      <section>
        <button type="button" disabled={isDisabled} onClick={() => runCommand({ type: "save_model" })}>
          <Save size={15} aria-hidden="true" /> Save a model
        </button>
        <p class="note">
          Trains a network on your teaching strokes, for use on other scans. This view does not change.
        </p>
        {status?.has_saved_model && (
          <a href="model-report" target="_blank" rel="noopener">
            <FileText size={15} aria-hidden="true" /> Open the saved model's report
          </a>
        )}
      </section>
    </>
  );
}

function Interval({ proportion }: { proportion: Proportion | null }) {
  if (!proportion)
    return (
      <td class="note" title="Not checked">
        –
      </td>
    );
  const { correct_count, checked_count, lower_bound, upper_bound } = proportion;
  return (
    <td title={`${correct_count} of ${checked_count} checked points`}>
      {Math.round(lower_bound)}–{Math.round(upper_bound)}%
    </td>
  );
}
