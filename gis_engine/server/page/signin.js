// The token, from the link or from the form.

import { request } from "./api.js";
import { byId, setText } from "./dom.js";
import { recall, remember } from "./remembered.js";

/** In a link, a `+` stands for itself: a token has no spaces. */
const tokenIn = (link) => new URLSearchParams(link.split("#")[1]?.replaceAll("+", "%2B")).get("token");

/** Takes it out of the address, where it could be copied by mistake. */
export function takeTokenFromLink() {
  const token = tokenIn(location.hash);
  if (token === null) return;
  remember("token", token);
  const rest = new URLSearchParams(location.hash.slice(1));
  rest.delete("token");
  history.replaceState(null, "", `#${rest}`);
}

export function askForToken() {
  const outdated = "That token is wrong, or is from an earlier run of the server.";
  setText(byId("token-error"), recall("token") ? outdated : "");
  byId("token").select();
}

export function acceptToken(onAccepted) {
  const signIn = async () => {
    const text = byId("token").value.trim();
    remember("token", (text.startsWith("http") && tokenIn(text)) || text);
    try {
      await request("GET", "/formats");
      byId("token").value = "";
      onAccepted();
    } catch (error) {
      if (error.status !== 401) setText(byId("token-error"), error.message);
    }
  };
  byId("use-token").onclick = signIn;
  byId("token").onkeydown = (event) => void (event.key === "Enter" && signIn());
  // The server's new link was opened in another tab.
  addEventListener("storage", ({ key }) => key === "gis-token" && !byId("sign-in").hidden && onAccepted());
}
