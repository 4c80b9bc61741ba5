/** The API's errors are for programs. These are the same in the page's own words. */
import { type Text, t } from "./language";

const KNOWN: [RegExp, Text][] = [
  [/more than the execution's net spend/, "That is more than is left to refund on this call."],
  [
    /has changed since|already been decided/,
    "This has changed since it was shown, so nothing more was booked. Look at it again.",
  ],
  [/a person can have \d+ keys/, "You have as many keys as one person may. Revoke one first."],
  [/only an admin can widen/, "Only an admin can widen what a key may do."],
  [/was erased; to use/, "This person was erased."],
  [/is offboarded; an admin/, "This person is offboarded. Restore them first, in Settings."],
  [
    /^\w+: (?<name>.+) is not known; did you mean (?<nearest>.+)\? If it is new/,
    "{name} is not known. Did you mean {nearest}?",
  ],
  [/^\w+: (?<name>.+) is not known\. If it is new/, "{name} is not known."],
  [
    /^account: (?<name>.+) has nothing to end; did you mean (?<nearest>.+)\? If not/,
    "{name} has nothing to end. Did you mean {nearest}?",
  ],
  [
    / (?<name>'.+') could have the day or the month/,
    "{name} could be two dates. Choose how dates are written.",
  ],
  [
    / (?<name>'.+') could have a decimal mark/,
    "{name} could be two amounts. Choose how amounts are written.",
  ],
  [/does not name it; give provider/, "The file does not name its provider. Give one."],
  [/is not UTF-8 text/, "The file is not UTF-8 text. Save it as CSV UTF-8, and load it again."],
  [/^to_month: is before/, "The final month is before the first."],
  [/^to_month: (?<name>\S+) is closed/, "{name} is closed, so nobody would be charged this cost."],
  [/^webhook: /, "Give a whole address that begins with https:// or http://."],
  [/^apprise: /, "Apprise does not know this kind of address."],
  [/^secret: /, "A secret begins with whsec_, and the rest is base64."],
  [
    /the proxy cannot know/,
    "A budget that refuses calls cannot go by this. Use the requested model, or only alert.",
  ],
  [
    /^amount_micros: /,
    "This amount cannot be booked. Only an adjustment can be negative, and none can be zero.",
  ],
  [/^id: must be/, "A name has at most 100 characters, and no / in it."],
  [/length >= 1|is required/, "Something that is needed was left empty."],
  [/length <= |at most \d+ characters/, "One of these texts is too long."],
  [/buckets|366 days/, "This range is too long. Choose a shorter one."],
];

const BY_STATUS = new Map<number, Text>([
  [400, "This was not accepted. Check what you gave."],
  [401, "You have been signed out."],
  [403, "Your role does not allow this."],
  [404, "It was not found. It may have been removed."],
  [409, "This does not fit the books as they are now. Look at them again."],
  [429, "Too many attempts have failed. Wait a minute."],
  [503, "The server is busy, or its storage is down. Try again shortly."],
]);

/** `details` is the server's own message, where ours cannot name the cause. */
export function problemOf(status: number, message: string) {
  const [pattern, known] = KNOWN.find(([each]) => each.test(message)) ?? [];
  const text = known ?? BY_STATUS.get(status) ?? "The server failed. Its log has the cause.";
  const { name = "", nearest = "" } = pattern?.exec(message)?.groups ?? {};
  return {
    text: t(text, { name, nearest: nearest.replaceAll(" or '", ", '") }),
    details: known ? "" : message,
    mayBeNew: message.endsWith("send new as true."),
  };
}
