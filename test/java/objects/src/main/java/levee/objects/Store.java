package levee.objects;

/** One library's way to keep an object under the key "item::ID". */
interface Store {
    /** Stores an Item, a list of them, or null for an ID with no row. */
    void put(long id, Object value);

    /** Returns what put stored, as the library decodes it. A miss is an exception. */
    Object get(long id);
}
