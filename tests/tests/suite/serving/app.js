// Answers with the request's method, its path and its body in capitals.
addEventListener("fetch", (event) => event.respondWith(answer(event.request)));

async function answer(request) {
  const body = await request.text();
  return new Response(`${request.method} ${new URL(request.url).pathname} ${body.toUpperCase()}`);
}
