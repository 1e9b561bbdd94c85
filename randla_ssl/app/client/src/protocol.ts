/** The messages of the server's `web/messages.py` and `actions.py`. All lengths are in meters. */

export type Position = [number, number, number];
export type Action = "teach_nearby" | "teach_everywhere" | "fix" | "erase" | "lock" | "unlock";
export type ReviewKind = "suggestions" | "check";

export interface Project {
  title: string;
  file_count: number;
  point_count: number;
  crs: string | null;
  meters_per_unit: Position;
  unit: string;
  directory: string;
  destination: string;
  standard_classes: { code: number; name: string; color: string | null }[];
}

export interface Proportion {
  correct_count: number;
  checked_count: number;
  lower_bound: number;
  upper_bound: number;
}

export interface ClassInfo {
  code: number;
  name: string;
  color: string;
  key: string;
  point_count: number;
  file_count: number;
  stroke_count: number;
  confidence: number | null;
  is_locked: boolean;
  can_keep: boolean;
  is_kept: boolean;
  precision: Proportion | null;
  recall: Proportion | null;
}

export interface Marker {
  edit_id: number;
  code: number;
  xyz: Position;
  is_global: boolean;
}

export interface Review {
  kind: ReviewKind;
  index: number;
  points: Position[];
}

export interface Status {
  version: number;
  revision: number;
  node_count: number;
  previewed_file_id: number | null;
  is_indexed: boolean;
  activities: { name: string; progress: number }[];
  error: string;
  model: { is_airborne: boolean; shows_classes: boolean; can_predict: boolean; radius: number } | null;
  classes: ClassInfo[];
  is_counting: boolean;
  unlisted_count: number;
  changed_count: number;
  is_learning_from_files: boolean;
  markers: Marker[];
  review: Review | null;
  undo: string | null;
  redo: string | null;
  export: { state: "none" | "current" | "stale"; summary: string };
  has_saved_model: boolean;
}

export interface NodeInfo {
  id: number;
  parent_id: number | null;
  file_id: number;
  is_preview: boolean;
  count: number;
  bounds: [Position, Position];
  spacing: number;
  point_spacing: number;
}

export interface Slab {
  center: Position;
  normal: Position;
  thickness: number;
}

export interface Visibility {
  hidden_codes: number[];
  hides_unlisted: boolean;
  slab: Slab | null;
  max_z: number | null;
}

export type Shape =
  | { type: "point" | "superpoint"; node_id: number; offset: number }
  | { type: "marker"; edit_id: number }
  | { type: "brush"; spheres: [...Position, number][] }
  | { type: "lasso"; matrix: number[]; polygon: [number, number][] };

export type Command =
  | { type: "stroke"; action: Action; shape: Shape; code: number | null; visibility: Visibility; radius: number | null }
  | { type: "add_class"; name: string; code: string }
  | { type: "update_class"; code: number; name: string; color: string; key: string }
  | { type: "remove_class"; code: number }
  | { type: "lock_class"; code: number; is_locked: boolean }
  | { type: "use_file_classes"; kept_codes: number[]; is_learning: boolean }
  | { type: "begin_review"; kind: ReviewKind }
  | { type: "answer"; index: number; code: number | null }
  | { type: "withdraw_answer" | "end_review" | "undo" | "redo" | "export" | "save_model" };
