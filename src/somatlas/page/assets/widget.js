// A notebook's widget: the page in a sandboxed frame, which exchanges its selection and its edits with Python.

function render({ model, el }) {
  const frame = document.createElement("iframe");
  Object.assign(frame, { title: "Atlas", name: "somatlas-widget", srcdoc: model.get("_page") });
  frame.setAttribute("sandbox", "allow-scripts allow-downloads");
  frame.style.cssText = "width:100%;height:860px;border:0";

  let isReceiving = false;
  const send = () => {
    const state = { units: model.get("selected_units"), edits: model.get("edits") };
    if (!isReceiving) frame.contentWindow?.postMessage(state, "*");
  };
  const receive = ({ source, data }) => {
    if (source !== frame.contentWindow) return;
    if (data === "ready") return send();
    isReceiving = true;
    model.set("selected_units", data.units);
    model.set("edits", data.edits);
    model.save_changes();
    isReceiving = false;
  };
  const changes = ["change:selected_units", "change:edits"];
  for (const change of changes) model.on(change, send);
  addEventListener("message", receive);
  el.append(frame);
  return () => {
    for (const change of changes) model.off(change, send);
    removeEventListener("message", receive);
  };
}

export default { render };
