// Calls the HTTP API. A refusal is thrown with its message, and with the fields that it names.

export async function call(address, method = "GET", body = undefined) {
  let response;
  try {
    const headers = { "Content-Type": "application/json" };
    response = await fetch(address, { method, headers, body, redirect: "manual" });
  } catch {
    throw new Error("The server did not answer. It is safe to try again.");
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? "The server refused this. Reload the page, and try again.";
  throw Object.assign(new Error(message), { fields: error?.fields });
}
