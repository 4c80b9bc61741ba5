// Runs the certified OpenID provider `oidc-provider` on loopback, and prints its address.
// `PUT /person` sets the claims of whoever signs in next, and the client's redirect address.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import Provider from "../../web/node_modules/oidc-provider/lib/index.js";

let answer;
const server = createServer(async (request, response) => {
  if (request.url !== "/person") return answer(request, response);
  answer = providerFor(await json(request));
  response.end();
});
server.listen(0, "127.0.0.1", () => console.log(issuer()));

function issuer() {
  return `http://127.0.0.1:${server.address().port}`;
}

function providerFor({ claims, redirect }) {
  const provider = new Provider(issuer(), {
    clients: [{ client_id: "meterbook", client_secret: "secret", redirect_uris: [redirect] }],
    pkce: { required: () => true },
    claims: { email: ["email", "email_verified"], profile: Object.keys(claims) },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...claims }) }),
  });
  const usual = provider.callback();
  return async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return usual(request, response);
    const grant = new provider.Grant({ accountId: "someone", clientId: "meterbook" });
    grant.addOIDCScope("openid email profile");
    const result = { login: { accountId: "someone" }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  };
}
