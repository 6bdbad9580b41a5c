import type { Figure } from "../../../vitviz/js/types.js";

/** The argument that Streamlit passes to a component's script. */
export interface Component {
  name:
    | "figure"
    | "acknowledgment"
    | "download"
    | "upload_sync"
    | "uploader"
    | "example_gallery"
    | "questions";
  data: Uint8Array;
  parentElement: ShadowRoot;
  setStateValue(name: string, value: unknown): void;
  setTriggerValue(name: string, value: unknown): void;
}

export type ComponentRegistry = Record<Component["name"], (component: Component) => void>;

/** A selection whose edits are stored in a setting. */
export interface Binding {
  selection: string;
  key: string; // the setting's
  min_value: number | null; // for an integer setting, the value at index 0
  texts: string[]; // for a choice, the value at each index
  follows_widget: boolean; // whether the selection changes with the widget, before the reply
}

export interface FigureVariant {
  figure: Figure;
  coordinates_id: string; // identifies the image and grid that the indices refer to
  widget_texts: Record<string, string>; // by setting key: the values that `figure` is for
}

/** The payload that `render_figure` sends. */
export interface FigurePayload extends FigureVariant {
  bindings: Binding[];
  resend_id: number | null; // the last request for omitted buffers that the server has received
  last_edit_number: number; // number of the last edit that `figure` includes
  variants: FigureVariant[]; // for other values of the same widgets
}

export interface Question {
  name: string;
  prompt: string;
  options: string[];
}

/** The stored prediction, and its verdict if the page has one. */
export interface QuestionResult {
  name: string; // the question's
  predicted_index: number;
  correct_index?: number; // absent if there is no verdict; `measurement` then says why
  measurement: string;
  explanation?: string;
  target: { figure_name: string; panel_text: string; is_result_last: boolean };
  setting_values: Record<string, string | null>; // by setting key: the values that it is for
}

/** The payload that `render_questions` sends. */
export interface QuestionsPayload {
  questions: Question[];
  result: QuestionResult | null;
  definitions: Record<string, string>; // by glossary term
  store_id: string;
  last_request_id: number; // of the last "Show me" that the server has received
}

/** The values that the server had received at the start or end of a script run. */
export interface Acknowledgment {
  timestamp: number; // Unix time in seconds
  run_phase: "start" | "sidebar" | "end";
  store_id: string; // identifies the session
  entry: Record<"id" | "path" | "query" | "previous_id" | "previous_query", string> & {
    request_number: number;
  }; // see `state/history.py`
  widgets: Record<string, { key: string; text: string }>; // by setting key
  values: Record<string, string>; // by setting key
}

/** The callbacks of Streamlit's `WebsocketConnection`. `message` is a decoded `ForwardMsg`. */
export interface ConnectionHandlers {
  onMessage(message: { sessionStatusChanged?: { scriptIsRunning: boolean } }, size: unknown): void;
  onConnectionStateChange(...state: unknown[]): void;
}
