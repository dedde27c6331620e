// The search reads a hyphen as "without", so "--dry-run" would find nothing. Ask for "+dry +run".
const sendToWorker = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (message, ...rest) {
  if (typeof message?.data === "string") {
    const required = (flag) => flag.split("-").filter(Boolean).map((word) => ` +${word}`).join("");
    message = { ...message, data: message.data.replace(/[\w-]*-[\w-]*/g, required).trim() };
  }
  return sendToWorker.call(this, message, ...rest);
};
