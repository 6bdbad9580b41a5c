// The panel interfaces mirror `vitviz.panels`, which documents the fields. A test compares the two.

export type Selections = Record<string, number>;
export type GridShape = [number, number];
export type TickLabels = [string[], string[]];
export type Bitmap = HTMLCanvasElement | ImageBitmap;
export type NdArray = ArrayLike<number> & { shape: number[] };
export type Text = string | (string | DynamicText)[];

export interface DynamicText {
  selection_names: string[];
  values: string[] | NdArray;
  decimal_count: number | null;
}

export interface QuantizedHeatmap {
  levels: NdArray;
  low: NdArray;
  high: NdArray;
  unit: string;
  palette: string[];
  selection_names: string[];
  opacity: number;
  is_center_transparent: boolean;
  is_smooth: boolean;
}

export interface Panel {
  kind: string;
  title: Text;
  caption: Text;
  hint: string;
  alt: string;
  detail_page: string;
  is_code: boolean;
  is_in_saved_image: boolean;
  column_span: number;
  mobile_span: number;
  server_selections: string[];
  scroll_trigger: string;
  placeholder: Panel | null;
}

export interface Stack {
  kind: "Stack";
  panels: Panel[];
  column_span: number;
  mobile_span: number;
  is_mobile_row: boolean;
}

export interface ImagePanel extends Panel {
  image: Bitmap | null;
  grid: GridShape | null;
  selection: string | null;
  secondary_selection: string | null;
  button_labels: string[];
  first_index: number;
  marked_cells: NdArray | null;
  heatmap: QuantizedHeatmap | null;
  has_grid_lines: boolean;
  pixel_row_indices: NdArray | null;
  circled_cells: number[][];
  circle_selection: string;
  selectable_grids: GridShape[];
  crop_box: number[] | null;
  aspect_ratio: number | null;
  height_ratio: number;
}

export interface MatchPanel extends ImagePanel {
  tokens: NdArray;
}

export interface Card {
  id: number;
  name: string;
  label: string;
  detail: string;
  is_incorrect: boolean;
}

export interface Gallery extends Panel {
  image: Bitmap;
  cards: Card[];
  min_card_width_px: number;
  selection: string | null;
}

export interface Patches extends Panel {
  image: Bitmap;
  grid: GridShape;
  selection: string;
}

export interface ShufflePanel extends Patches {
  order: number[];
}

export interface MaskPanel extends Patches {
  masked_cells: number[];
}

export interface PatchZoom extends Patches {}

export interface ReshapePanel extends Patches {
  stages: string[];
}

export type Transpose = [number[], number[]];

export interface TokenPixels extends Patches {
  values: NdArray;
  mean: number[];
  std: number[];
  transposes: Transpose[];
  is_reassembled: boolean;
}

export interface ScoreMatrix extends Panel {
  selection: string;
  token_counts: number[];
  labels: string[];
  reference_index: number;
  outline_index: number;
}

export interface MatrixPanel extends Panel {
  heatmap: QuantizedHeatmap;
  selection: string | null;
  secondary_selection: string | null;
  axis_labels: [string, string] | null;
  ticks: TickLabels | null;
  cell_labels: string[] | null;
  row_height_px: number | null;
  height_ratio: number;
}

export interface SmallMultiples extends Panel {
  maps: QuantizedHeatmap | Bitmap;
  map_count: number;
  grid: GridShape;
  column_count: number;
  mobile_column_count: number | null;
  map_selections: string[];
  is_map_selectable: boolean;
  selection: string | null;
  top_labels: string[] | null;
  bottom_labels: string[] | null;
  height_ratio: number;
  ticks: TickLabels | null;
  max_size_px: number;
}

export interface EncoderBlocks extends Panel {
  image: Bitmap;
  attention_maps: QuantizedHeatmap;
  grid: GridShape;
  predicted_labels: string[];
  scores: number[];
}

export interface FlowStage {
  title: string;
  caption: string;
  detail_page: string;
}

export interface FlowLane {
  start_index: number;
  token_index: number;
  is_pooled: boolean;
}

export interface ModelFlow extends Panel {
  flow_stages: FlowStage[];
  image: Bitmap;
  grid: GridShape;
  prefix_token_names: string[];
  lanes: FlowLane[];
  tokens: NdArray;
  positions: NdArray;
  position_mode: "added" | "rotary" | "off" | "none";
  weights_to_lanes: NdArray;
  weights_from_lanes: NdArray;
  self_weights: NdArray;
  embedding: NdArray;
  embedding_name: string;
  logits: NdArray | null;
  logit_texts: string[];
  logits_name: string;
  logit_count: number;
  rows: Bar[];
}

export interface TensorBox {
  name: string;
  shape: string;
  dimensions: [number, number, number];
  group_index: number;
}

export interface TensorDiagram extends Panel {
  tensors: TensorBox[];
  group_titles: string[];
  repeated_groups: [number, number];
}

export interface TourStep {
  text: string;
  stage_index: number;
  animated_layer_count: number;
}

export interface GuidedTour extends Panel {
  steps: TourStep[];
  intro_text: string;
}

export interface Bar {
  label: string;
  fraction: number;
  text: string;
  tone: "main" | "warn" | "quiet";
}

export interface BarChart extends Panel {
  rows: Bar[];
  ticks: [number, string][] | null;
  noise_threshold: number | null;
}

export interface Series {
  name: string;
  color: string;
  dash: "solid" | "dash" | "dot";
  mode: "lines+markers" | "lines" | "markers";
  points: number[][];
  point_texts: string[];
}

export interface LineChart extends Panel {
  series: Series[];
  axis_labels: [string, string];
  x_ticks: [number, string][];
  y_ticks: [number, string][];
  plot_height_px: number;
  has_legend: boolean;
  selection: string | null;
}

export interface Table extends Panel {
  header: string[];
  rows: string[][];
  numeric_columns: number[];
  desktop_columns: number[];
  selection: string | null;
  selection_indices: number[] | null;
}

export interface DialPanel extends Panel {
  query_angles: NdArray;
  key_angles: NdArray;
  labels: string[];
}

export interface FlowDiagram extends Panel {
  nodes: [string, string, boolean][];
  skip_connections: [number, number][];
}

export interface Headline extends Panel {}

export interface Paragraph extends Panel {}

export interface Figure {
  panels: (Panel | Stack)[];
  selections: Selections;
  model: string;
  subject: Text;
  conditions: string;
  definitions: Record<string, string>;
}

/** A pinned index, or the cell indices of a swap or a paint stroke (`~index` erases). */
export interface Edit {
  number: number; // increases with each edit
  selection: string;
  value: number | number[];
}

/** The user's interaction state, as renderers read it. */
export interface InteractionState {
  selections: Selections;
  edits: Edit[]; // not yet acknowledged by the server
  pendingCellIndices: number[]; // cell indices of the swap or paint stroke in progress
  stageProgress: number; // the "stage" selection, fractional during an animation
}

export interface Box {
  x: number;
  y: number;
  width: number;
  height: number;
}

/** A renderer's plot area and total canvas height, in CSS pixels. */
export interface Layout extends Box {
  canvasHeight: number;
}

export interface Theme {
  fontFamily: string;
  textColor: string;
  primaryColor: string;
  backgroundColor: string;
}

export interface Label {
  text: string;
  x: number;
  y: number;
  align?: "left" | "center" | "right";
  fontSize?: number;
  opacity?: number;
  isBold?: boolean;
  maxWidth?: number;
  color?: string; // only for labels over an image; it also disables their pointer events
  isVertical?: boolean;
}

export type DrawContext = CanvasRenderingContext2D & {
  theme: Theme;
  pixelRatio: number;
  labels: Label[];
};

export interface Renderer<P extends Panel = Panel, L extends Layout = Layout> {
  computeLayout(panel: P, width: number): L;
  /** Draw the base layer, which is cached until the layout or `getBaseCacheKey` changes. */
  drawBase(context: DrawContext, panel: P, layout: L, state: InteractionState): void;
  getBaseCacheKey?(panel: P, state: InteractionState): unknown;
  /** Draw the top layer, on every selection change. */
  drawOverlay?(context: DrawContext, panel: P, layout: L, state: InteractionState): void;
  getDescription?(panel: P): string;
  /** Return whether to call `hitTest` for pointer events and `moveSelection` for key events. */
  isInteractive?(panel: P): boolean;
  hitTest?(panel: P, layout: L, x: number, y: number, state: InteractionState): Selections | null;
  moveSelection?(panel: P, state: InteractionState, dx: number, dy: number): Selections;
}

/** The content between a panel's title and its caption. */
export interface PanelBody<P extends Panel = Panel> {
  node: HTMLElement;
  /** Apply a new `panel` of the same kind, or a new `width` in CSS pixels. */
  updateLayout(panel: P, width: number): void;
  /** Redraw for the current selections. */
  refreshContent(): void;
  savePng?(): void;
}
